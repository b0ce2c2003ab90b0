"""Reads, disassembles and patches a pack's binaries."""

from io import BytesIO
from pathlib import Path

import capstone
from elftools.elf.elffile import ELFFile

ARMV7_BRANCHES = {
    f"b{when}" for when in ("eq", "ne", "hs", "lo", "mi", "pl", "hi", "ls", "ge", "lt", "gt", "le")
}


class Binary:
    def __init__(self, path: Path) -> None:
        self.path, self._bytes = path, bytearray(path.read_bytes())
        self.elf = ELFFile(BytesIO(self._bytes))
        table = self.elf.get_section_by_name(".symtab") or self.elf.get_section_by_name(".dynsym")
        self.symbols = {symbol.name: symbol for symbol in table.iter_symbols()}

    def needed_libraries(self) -> set[str]:
        return {
            tag.needed for tag in self.elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
        }

    def address_of(self, symbol: str) -> int:
        return self.symbols[symbol]["st_value"]

    def instructions(self, function: str) -> list[capstone.CsInsn]:
        address, size = self.address_of(function), self.symbols[function]["st_size"]
        code = self._bytes[self._offset(address) :][:size]
        armv7 = self.elf["e_machine"] == "EM_ARM"
        decoder = capstone.Cs(
            capstone.CS_ARCH_ARM if armv7 else capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM
        )
        decoder.skipdata = armv7  # its constants lie among its instructions
        found = list(decoder.disasm(code, address))
        assert 0 < 4 * len(found) == size, f"capstone cannot read all of {function}"
        return found

    def patch(self, address: int, data: bytes) -> None:
        offset = self._offset(address)
        self._bytes[offset : offset + len(data)] = data
        self.path.write_bytes(self._bytes)

    def _offset(self, address: int) -> int:
        return next(self.elf.address_offsets(address))


def inner_loops(instructions: list[capstone.CsInsn]) -> list[list[capstone.CsInsn]]:
    """Each stretch of straight code that ends with a conditional branch to its own start."""
    loops, straight = [], []
    for instruction in instructions:
        straight.append(instruction)
        if instruction.mnemonic.startswith(("b.", "cb", "tbz", "tbnz")) or (
            instruction.mnemonic in ARMV7_BRANCHES
        ):
            target = int(instruction.op_str.rpartition("#")[2], 16)
            if straight[0].address <= target <= instruction.address:
                loops.append([each for each in straight if each.address >= target])
            straight = []
        elif instruction.mnemonic in ("b", "ret"):
            straight = []
    return loops
