"""The first promise: a program that was written against a release keeps working."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from promises import interface
from support.elf import Binary

STRUCT = re.compile(r"typedef struct \w+ \{(.*?)\} (\w+);", re.DOTALL)


def broken_by(now, released):
    """What a caller would miss, of one name in names.json."""
    if isinstance(released, str):
        return []  # it only has to exist
    if not isinstance(now, dict) or now.keys() != released.keys():
        return ["is another kind of thing"]
    if "bases" in released:
        return [f"is no longer a {base}" for base in set(released["bases"]) - set(now["bases"])]
    before, after = released["parameters"], now["parameters"]
    lost = [
        f"{name} has lost '{fact}'"
        for name, facts in before.items()
        for fact in facts
        if fact not in after.get(name, ())
    ]
    required = [
        f"{name} is new, and has no default"
        for name in after.keys() - before.keys()
        if not any(fact.startswith("default") for fact in after[name])
    ]
    return lost + required


def test_python_and_the_command_line_keep_their_names_parameters_and_defaults(release, host_pack):
    released = json.loads((release / "names.json").read_text())
    now = interface.python_names(host_pack) | interface.commands()
    assert released.keys() - now.keys() == set()
    assert [f"{n}: {why}" for n in released for why in broken_by(now[n], released[n])] == []


def exported(library):
    symbols = Binary(library).elf.get_section_by_name(".dynsym").iter_symbols()
    return {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}


@pytest.mark.parametrize("library", ["libemll.so", "libemll_compat.so"])
def test_libraries_keep_their_symbols(release, arm64_pack, library):
    released = exported(release / "arm/lib" / library)
    assert "emll_last_error" in released
    assert released - exported(arm64_pack / "lib" / library) == set()


def released_headers(release):
    """The lines that include them all, and their text without comments."""
    headers = sorted((release / "arm/include").iterdir())
    text = re.sub(r"/\*.*?\*/", "", "".join(h.read_text() for h in headers), flags=re.DOTALL)
    return [f'#include "{header.name}"' for header in headers], text


def numbers_in(headers):
    """C expressions for each constant, and for what a compiled caller knows of each struct."""
    yield from re.findall(r"#define (\w+) [(\d]", headers)
    for body in re.findall(r"enum \w* ?\{(.*?)\}", headers, re.DOTALL):
        yield from re.findall(r"EMLL_\w+", body)
    for body, struct in STRUCT.findall(headers):
        body = re.sub(r"\(\*(\w+)\)\(.*\)", r"\1", body)  # leaves a function pointer's name
        fields = re.findall(r"(\w+)(?:\[\w+\])?[,;]", body)
        if fields[0] != "struct_size":  # only a struct that gives its size may grow
            yield f"sizeof({struct})"
        for field in (each for each in fields if each != "reserved"):
            yield f"offsetof({struct}, {field})"
            yield f"sizeof((({struct} *)0)->{field})"


def compiler_output(compiler, pack, lines):
    command = [compiler, f"-I{pack}/include", "-include", "stddef.h", "-xc", "-S", "-o-", "-"]
    finished = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.mark.parametrize("compiler", ["aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc"])
def test_structs_keep_their_layouts_and_constants_their_values(release, arm64_pack, compiler):
    includes, text = released_headers(release)
    numbers = [each for each in numbers_in(text) if each != "EMLL_HAS_FLOAT16"]
    source = [*includes, f"int numbers[] = {{{', '.join(numbers)}}};"]

    def values_in(pack):
        words = re.findall(r"\.word\s+(-?\d+)", compiler_output(compiler, pack, source))
        return dict(zip(numbers, words, strict=True))

    assert "offsetof(emll_gemm_desc, execution)" in numbers and "EMLL_BAD_FILE" in numbers
    assert values_in(arm64_pack) == values_in(release / "arm")


def test_functions_keep_their_types(release, arm64_pack):
    """C refuses a second declaration that differs from the first."""
    includes, text = released_headers(release)
    declarations = re.findall(r"^(?!typedef|static)\w[\w *]+\([^;{]*\);", text, re.MULTILINE)
    names = {re.search(r"(\w+)\(", each)[1] for each in declarations}
    helpers = re.findall(r"static inline \w+ (\w+)\(", text)
    assert {"emll_gemm", "sgemm"} <= names and "emll_gemm_desc_init" in helpers
    uses = f"void *functions[] = {{{', '.join([*names, *helpers])}}};"
    compiler_output("aarch64-linux-gnu-gcc", arm64_pack, [*includes, uses, *declarations])


@pytest.mark.parametrize(
    "name", ["released_sizes", "bounds", "weights_file", "acl", "meta_onnx", "compat"]
)
def test_a_program_with_released_headers_runs_on_the_new_library(
    release, host_pack, tmp_path, name
):
    """All but the first are the release's own tests. They are silent when all is well."""
    source = (Path(__file__).parent if name == "released_sizes" else release / "c") / f"{name}.c"
    (tmp_path / "records.h").touch()  # where compat.c takes optional cases from
    command = ["gcc", source, "-o", name, "-I.", f"-I{release}/c", f"-I{release}/arm/include"]
    command += [f"-L{host_pack}/lib", f"-Wl,-rpath,{host_pack}/lib", "-pthread", "-lm"]
    library = "-lemll_compat" if name == "compat" else "-lemll"
    subprocess.run([*command, library], cwd=tmp_path, check=True)
    arguments = ["fp16"] if name == "compat" else []
    finished = subprocess.run([f"./{name}", *arguments], cwd=tmp_path, capture_output=True)
    assert (finished.returncode, finished.stdout + finished.stderr) == (0, b"")
