"""How a C program is built and run for each architecture."""

import platform
import shutil
import subprocess
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    prefix: str  # of the GNU tools
    emulator: str | None
    packages: str  # Debian's

    @property
    def missing(self):
        """A sentence that names what to install, or None."""
        tools = filter(None, [f"{self.prefix}gcc", self.emulator])
        return None if all(map(shutil.which, tools)) else f"needs the packages {self.packages}"

    def build(self, program, *arguments):
        """An emulated program is static, so that it needs no libraries of its architecture."""
        command = [f"{self.prefix}gcc", "-o", program, *arguments]
        subprocess.run([*command, "-static"] if self.emulator else command, check=True)

    def command(self, program, *options):
        """`options` are the emulator's."""
        return [self.emulator, *options, program] if self.emulator else [program]

    def undefined_symbols(self, *objects):
        command = [f"{self.prefix}nm", "--undefined-only", "--just-symbols", *objects]
        lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
        return {line for line in lines if not line.endswith(":")}


def _cross(arch, debian_arch):
    packages = f"qemu-user, gcc-{arch}-linux-gnu and libc6-dev-{debian_arch}-cross"
    return Target(f"{arch}-linux-gnu-", f"qemu-{arch}", packages)


TARGETS = {"riscv64": _cross("riscv64", "riscv64"), "aarch64": _cross("aarch64", "arm64")}
if platform.machine() == "x86_64":
    TARGETS["x86_64"] = Target("", None, "gcc and libc6-dev")


def riscv_cpu(vlen, *, agnostic_ones=False):
    """QEMU's options. With `agnostic_ones`, lanes that an instruction may spoil are spoilt."""
    ones = ",rvv_ta_all_1s=true,rvv_ma_all_1s=true" * agnostic_ones
    return "-cpu", f"rv64,v=true,vlen={vlen},vext_spec=v1.0{ones}"
