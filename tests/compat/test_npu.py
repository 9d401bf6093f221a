from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pooldnn as dnn
from pooldnn.compat import npu

Config = npu.CnnPoolingConfigBean
OUT = 1 << 18
BASE = Config(3, 8, 8, kernel_size_h=3, kernel_size_w=3, stride=2, padding=1, mac_8bit=1, avg=1)
POINTWISE = Config(3, 4, 4, kernel_size_h=1, kernel_size_w=1, stride=1, mac_8bit=1, in_sep_mode=1)


@pytest.fixture
def device():
    device = npu.Device(2 * OUT, 2 * OUT, max_kernel=200, max_stride=8)
    device.ddr[:] = device.iram[:] = 0xAB
    return device


def dtype_of(config):
    return np.dtype(f"<{'i' if config.input_signed else 'u'}{1 if config.mac_8bit else 2}")


def windows(config, size, kernel):
    """Each window's slice of the input, and its length with the padding."""
    stride, before, after = config.stride, config.padding, config.padding
    padded = size + 2 * config.padding
    if config.padding_to_same:
        out = -(-padded // stride)
        extra = max((out - 1) * stride + kernel - padded, 0)
        before, after = before + extra // 2, after + extra - extra // 2
    elif config.ceil_mode:
        out = -((kernel - padded) // stride) + 1
        out -= (out - 1) * stride >= size + before
    else:
        out = (padded - kernel) // stride + 1
    starts = [o * stride - before for o in range(out)]
    return [
        (slice(max(at, 0), max(at + kernel, 0)), min(kernel, size + after - at)) for at in starts
    ]


def model(x, config):
    rows = windows(config, config.in_height, config.kernel_size_h)
    columns = windows(config, config.in_width, config.kernel_size_w)
    y = np.empty((len(x), len(rows), len(columns)), object)
    for i, j in np.ndindex(y.shape[1:]):
        cells = x[:, rows[i][0], columns[j][0]].reshape(len(x), -1).astype(object)
        n = rows[i][1] * columns[j][1] if config.count_include_pad else cells.shape[1]
        average = (2 * cells.sum(1) * 2**config.out_shift + n) // (2 * n)
        y[:, i, j] = average if config.avg else cells.max(1)
    return y.clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max).astype(x.dtype)


def noise(config):
    shape, dtype = (config.in_channel, config.in_height, config.in_width), dtype_of(config)
    x = np.random.default_rng(0).integers(0, 2**16, shape).astype(dtype)
    return x >> min(config.out_shift, 7)


def run(device, config, x=None):
    """One layer, checked against the model in the memory's own bytes."""
    config, x = replace(config), noise(config) if x is None else x
    npu.put_tensor(256, x, iram=config.input_iram, device=device)
    expected_memory = [device.ddr.copy(), device.iram.copy()]
    assert npu.cnn_pool_2d(256, OUT, config, device=device) == 0
    y = model(x, config)
    assert (config.out_height, config.out_width) == y.shape[1:]
    filled = np.pad(y, [(0, 0), (0, 0), (0, -y.shape[2] % (32 // y.itemsize))]).view(np.uint8)
    expected_memory[bool(config.output_iram)][OUT : OUT + filled.size] = filled.ravel()
    assert_array_equal(
        npu.get_tensor(OUT, y.shape, y.dtype, iram=config.output_iram, device=device), y
    )
    assert np.array_equal([device.ddr, device.iram], expected_memory)
    assert device.last_impl_name.startswith(("jit_", "vec_"))
    return y


@pytest.mark.parametrize("seed", range(32))
def test_random_layers(device, seed):
    rng = np.random.default_rng(seed)
    kernel = rng.integers(1, 6, 2)
    config = Config(rng.integers(1, 4), *kernel + rng.integers(0, [6, 70]), 0, 0, *kernel)
    config.stride, config.input_signed, config.mac_8bit = rng.integers(1, 4), seed & 1, seed & 2
    for flag in "padding_to_same", "count_include_pad", "ceil_mode", "input_iram", "output_iram":
        setattr(config, flag, rng.choice([0, 0, 1, 77]))
    config.avg, config.out_shift = seed % 3, rng.choice([0, 0, 1, 5])
    if not config.padding_to_same or (config.avg and config.count_include_pad):
        config.padding = rng.integers(0, min(kernel))
    run(device, config)


@pytest.mark.parametrize(
    "changes",
    [
        *({name: 2} for name in ("in_channel", "kernel_size_h", "kernel_size_w", "out_shift")),
        *({name: 1} for name in ("stride", "input_signed", "count_include_pad", "ceil_mode")),
        *({name: 0} for name in ("padding", "mac_8bit", "avg")),
        *({name: 5} for name in ("in_height", "in_width", "padding_to_same")),
    ],
    ids=str,
)
def test_each_field_changes_the_result(device, changes):
    assert not np.array_equal(run(device, BASE), run(device, replace(BASE, **changes)))


def test_ties_round_up(device):
    pairs = Config(1, 1, 6, 0, 0, 1, 2, 2, input_signed=1, mac_8bit=1, avg=1)
    assert run(device, pairs, np.array([[[0, 1, -1, 0, -2, -1]]], np.int8)).tolist() == [
        [[1, 0, -1]]
    ]


@pytest.mark.parametrize("shift", [8, 16, 31, 32, 255])
@pytest.mark.parametrize("signed", [0, 1])
def test_long_shifts_saturate(device, shift, signed):
    config = Config(4, 200, 200, 0, 0, 200, 200, 1, input_signed=signed, avg=1, out_shift=shift)
    config.in_channel, config.output_iram = 4, 1
    device.ddr = np.zeros(4 * OUT, np.uint8)
    device.iram = device.ddr.copy()
    x = np.zeros((4, 200, 200), dtype_of(config))
    x[1, 0, 0], x[2, 0, 0], x[3] = 1, -signed, np.iinfo(x.dtype).max
    run(device, config, x)


def test_the_headers_example_of_a_layout():
    x = np.random.default_rng(0).integers(1, 100, (4, 30, 300), np.int8)
    npu.put_tensor(512, x)
    assert npu.tensor_bytes(x.shape, x.dtype) == 4 * 30 * 320
    stored = npu.default_device().ddr[512 : 512 + 4 * 30 * 320].reshape(4, 30, 320)
    assert_array_equal(stored, np.pad(x, [(0, 0), (0, 0), (0, 20)]))
    assert_array_equal(npu.get_tensor(512, x.shape, "s8"), x)


def test_sixteen_bits_are_little_endian(device):
    npu.put_tensor(0, np.array([0x0102], ">u2"), device=device)
    assert device.ddr[:3].tolist() == [2, 1, 0]


def refusal(device, config, input_addr=0, output_addr=OUT):
    before, memory = replace(config), [device.ddr.copy(), device.iram.copy()]
    with pytest.raises(dnn.InvalidArguments) as caught:
        npu.cnn_pool_2d(input_addr, output_addr, config, device=device)
    assert config == before
    assert np.array_equal([device.ddr, device.iram], memory)
    return caught.value


def test_return_codes_come_in_order(device):
    config = Config()
    for code, repair in [
        (1, {"in_channel": 1}),
        (2, {"in_height": 2}),
        (3, {"in_width": 2}),
        (7, {"kernel_size_h": 201}),
        (7, {"kernel_size_w": 3}),
        (8, {"kernel_size_h": 3}),
        (9, {"stride": 9}),
        (10, {"stride": 8}),
        (4, {"in_height": 3}),
        (5, {"in_width": 3}),
    ]:
        assert refusal(device, config).code == code
        config = replace(config, **repair)
    assert npu.cnn_pool_2d(0, OUT, config, device=device) == 0


@pytest.mark.parametrize(
    ("changes", "addresses", "cause"),
    [
        ({}, (128, OUT), "input_addr=128: must be a multiple of 256"),
        ({}, (0, OUT + 32), "multiple of 256"),
        ({}, (-256, OUT), "input_addr=-256"),
        ({}, (0, 2**32), "output_addr=4294967296"),
        ({}, (2 * OUT - 256, 0), "outside the 524288 of the DDR"),
        ({"output_iram": 1}, (0, 2 * OUT - 256), "internal RAM"),
        ({}, (0, 512), "overlaps the input"),
        ({"padding": 3}, (), "only padding"),
        ({"padding": 3, "avg": 0}, (), "only padding"),
        ({"in_width": 65535, "stride": 1, "padding": 2}, (), "out_width=65537"),
        ({"out_sep_mode": 1, "in_width": 33}, (), "17 bytes"),
        ({"out_sep_mode": 1, "in_width": 17, "mac_8bit": 0}, (), "18 bytes"),
        ({"out_sep_mode": 1, "in_channel": 2049}, (), "8196, above 8192"),
        ({"in_sep_mode": 1}, (), "no sep-mode tensor"),
    ],
)
def test_what_the_header_has_no_code_for(device, changes, addresses, cause):
    assert cause in str(refusal(device, replace(BASE, **changes), *addresses))


@pytest.mark.parametrize(
    ("name", "value"), [("in_width", 65536), ("stride", 256), ("padding_to_same", 128), ("avg", -1)]
)
def test_a_value_too_wide_for_its_field(name, value):
    with pytest.raises(dnn.InvalidArguments, match=f"{name}={value}"):
        Config(**{name: value})


def test_the_helpers_refuse_bad_tensors(device):
    with pytest.raises(dnn.InvalidArguments, match="dtype='f32'"):
        npu.put_tensor(0, np.zeros(4, np.float32), device=device)
    with pytest.raises(dnn.InvalidArguments, match="outside"):
        npu.put_tensor(2 * OUT - 256, np.zeros((9, 1), np.int8), device=device)
    with pytest.raises(dnn.InvalidArguments, match="multiple of 256"):
        npu.get_tensor(1, (4,), "u8", device=device)
    assert (device.ddr == 0xAB).all()


def test_only_a_pointwise_layer_reads_a_sep_mode_output(device):
    expected = run(device, BASE)
    npu.cnn_pool_2d(256, 0, replace(BASE, out_sep_mode=1), device=device)
    with pytest.raises(dnn.InvalidArguments, match="CPU cannot access"):
        npu.get_tensor(0, (3, 4, 4), "u8", iram=True, device=device)
    for changes, cause in [
        ({"in_sep_mode": 0, "input_iram": 1}, "in_sep_mode=0"),
        ({"stride": 2}, "needs stride 1"),
        ({"kernel_size_w": 2}, "pointwise"),
        ({"in_height": 3}, "no sep-mode tensor"),
        ({"padding": 13, "avg": 1, "count_include_pad": 1}, "17 bytes"),
    ]:
        assert cause in str(refusal(device, replace(POINTWISE, **changes)))
    npu.cnn_pool_2d(0, 4096, replace(POINTWISE), device=device)
    assert_array_equal(npu.get_tensor(4096, (3, 4, 4), "u8", device=device), expected)
    npu.put_tensor(0, expected, iram=True, device=device)
    assert_array_equal(npu.get_tensor(0, (3, 4, 4), "u8", iram=True, device=device), expected)


def test_pooling_reads_a_pointwise_layers_sep_mode_output(device):
    config = replace(BASE, in_channel=1024, in_height=7, in_width=15, stride=1, in_sep_mode=1)
    x = noise(config)
    npu.put_tensor(0, x, sep_mode=True, device=device)
    npu.cnn_pool_2d(0, 0, config, device=device)
    assert_array_equal(npu.get_tensor(0, x.shape, "u8", device=device), model(x, config))
    npu.put_tensor(0, np.zeros((1024, 8, 15), np.uint8), sep_mode=True, device=device)
    assert "9216, above 8192" in str(refusal(device, replace(config, in_height=8)))
