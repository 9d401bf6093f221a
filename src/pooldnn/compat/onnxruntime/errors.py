"""ONNX Runtime's names for exceptions, which programs catch."""

from pooldnn.core.errors import Error, InvalidArguments, Unimplemented

Fail = RuntimeException = EPFail = EngineError = Error
InvalidArgument = InvalidGraph = InvalidProtobuf = NoSuchFile = InvalidArguments
NotImplemented = Unimplemented
