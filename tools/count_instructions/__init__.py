"""Instructions that QEMU executes, for exported code and for plain C."""
