"""A pack in another project's build, and on old or other C libraries."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest
from support import musl
from support.elf import Binary

from emll_tvm import PackError, __version__, load
from emll_tvm.processes import zig
from emll_tvm.spec.manifest import read_manifest

CMAKE_LISTS = f"""
cmake_minimum_required(VERSION 3.21)
project(app C)
find_package(emll 999 QUIET)
if(emll_FOUND)
  message(FATAL_ERROR "an older pack passed for a newer one")
endif()
find_package(emll {__version__} REQUIRED)
find_package(emll REQUIRED)
foreach(name emll static compat compat_static)
  add_executable(${{name}} "{musl.PROGRAM}")
  target_link_libraries(${{name}} emll::${{name}})
  if(name MATCHES compat)
    target_compile_definitions(${{name}} PRIVATE COMPAT)
  endif()
endforeach()
install(TARGETS emll)
install(IMPORTED_RUNTIME_ARTIFACTS emll::emll emll::kernels LIBRARY DESTINATION lib)
"""
COMPILERS = {
    "gcc": ["gcc", "-fsyntax-only"],
    "gcc for arm64": ["aarch64-linux-gnu-gcc", "-fsyntax-only"],
    "gcc for armv7": ["arm-linux-gnueabihf-gcc", "-fsyntax-only"],
    "clang": [zig(), "cc", "-c"],
    "clang for arm64": [zig(), "cc", "-target", "aarch64-linux-musl", "-c"],
}


def output(*command, **options):
    finished = subprocess.run(command, capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout.strip()


@pytest.fixture
def moved(host_pack, tmp_path):
    return shutil.copytree(host_pack, tmp_path / "moved pack")


@pytest.mark.parametrize("fixture", ["host_pack", "arm64_pack", "armv7_pack"])
@pytest.mark.parametrize("name", ["libemll.so", "libemll_compat.so"])
def test_glibc_2_17_is_enough(request, fixture, name):
    elf = Binary(request.getfixturevalue(fixture) / "lib" / name).elf
    needs = elf.get_section_by_name(".gnu.version_r").iter_versions()
    names = [version.name.removeprefix("GLIBC_") for _, versions in needs for version in versions]
    assert max(tuple(map(int, name.split("."))) for name in names) <= (2, 17)


@pytest.mark.parametrize("fixture", ["arm64_pack", "armv7_pack"])
@pytest.mark.parametrize("library", ["libemll.so", "libemll_compat.so"])
def test_under_musls_loader(request, fixture, library, tmp_path):
    pack = read_manifest(request.getfixturevalue(fixture))
    assert musl.run_program(pack, library, tmp_path) == "ok"


def test_cmake(moved, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_LISTS)
    output("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={moved}")
    output("cmake", "--build", tmp_path / "build")
    for name, shared in {"emll": 1, "static": 0, "compat": 1, "compat_static": 0}.items():
        program = tmp_path / "build" / name
        assert output(program) == "ok"
        assert sum("libemll" in needed for needed in Binary(program).needed_libraries()) == shared
    output("cmake", "--install", tmp_path / "build", "--prefix", tmp_path / "app")
    shutil.rmtree(moved)
    assert output(tmp_path / "app/bin/emll", env={"LD_LIBRARY_PATH": tmp_path / "app/lib"}) == "ok"


def test_cmake_refuses_a_pack_for_another_architecture(armv7_pack, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_LISTS)
    command = [
        "cmake",
        "-S",
        tmp_path,
        "-B",
        tmp_path / "build",
        f"-DCMAKE_PREFIX_PATH={armv7_pack}",
    ]
    errors = subprocess.run(command, capture_output=True, text=True).stderr
    assert "is for armv7, and your compiler is not" in " ".join(errors.split())


@pytest.mark.parametrize(("name", "define"), [("emll", "-UCOMPAT"), ("emll_compat", "-DCOMPAT")])
@pytest.mark.parametrize("static", [False, True])
def test_pkg_config(moved, tmp_path, name, define, static):
    paths = {"PKG_CONFIG_PATH": f"{moved}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{moved}/lib"}
    environment = os.environ | paths
    query = ["pkg-config", "--cflags", "--libs", name, *["--static"] * static]
    flags = [*shlex.split(output(*query, env=environment)), *["-static"] * static]
    output("gcc", define, musl.PROGRAM, *flags, "-o", tmp_path / "app")
    assert output(tmp_path / "app", env=environment) == "ok"


@pytest.mark.parametrize(
    ("compiler", "standard"),
    [(name, "c99") for name in COMPILERS]
    + [(name, "c++11") for name in COMPILERS if not name.startswith("gcc for")],
)
def test_each_header_compiles_alone_without_warnings(host_pack, tmp_path, compiler, standard):
    sources = []
    for header in host_pack.glob("include/*.h"):
        sources.append(f"{header.stem}.{'c' if standard == 'c99' else 'cpp'}")
        (tmp_path / sources[-1]).write_text(f'#include "{header}"\n' * 2)
    command = [*COMPILERS[compiler], f"-std={standard}", "-Wall", "-Wextra", "-Wpedantic"]
    if "clang" in compiler and standard != "c99":
        command[1] = "c++"
    assert len(sources) > 4
    for source in sources:
        assert output(*command, "-Werror", source, cwd=tmp_path) == ""


@pytest.mark.parametrize("name", ["moved pack/lib/libemll.so", "./link.so"])
def test_the_kernels_are_found_through_a_link_and_after_chdir(moved, tmp_path, name):
    (tmp_path / "link.so").symlink_to(moved / "lib/libemll.so")
    program = f"""
import ctypes, os
library = ctypes.CDLL({name!r})
os.chdir("/")
print(library.emll_create(None, ctypes.byref(ctypes.c_void_p())))"""
    assert output(sys.executable, "-c", program, cwd=tmp_path) == "0"


def damaged(whole, foreign):
    return {
        "is cut short, at 0 bytes": b"",
        "is cut short, at 3 bytes": whole[:3],
        "is cut short, at 5000 bytes": whole[:5000],
        f"is cut short, at {len(whole) - 1} bytes": whole[:-1],
        "ends in zeros": whole[: len(whole) // 2].ljust(len(whole), b"\0"),
        "is not an ELF file": b"<html>Not found</html>" * 9,
        "is for armv7, not": foreign,
    }.items()


def test_c_names_what_is_wrong_with_the_kernels(moved, armv7_pack, tmp_path):
    flags = [f"-I{moved}/include", f"-L{moved}/lib", "-lemll", f"-Wl,-rpath,{moved}/lib"]
    output("gcc", musl.PROGRAM, *flags, "-o", tmp_path / "app")
    file = moved / "lib/libemll_kernels.so"
    for cause, data in damaged(file.read_bytes(), (armv7_pack / "lib" / file.name).read_bytes()):
        file.write_bytes(data)
        finished = subprocess.run(tmp_path / "app", capture_output=True, text=True)
        assert finished.returncode == 1 and f"{file.name} {cause}" in finished.stdout


@pytest.mark.parametrize(
    ("fixture", "name", "place"),
    [
        ("host_pack", "lib/libemll.so", "local"),
        ("host_pack", "lib/libemll_kernels.so", "local"),
        ("arm64_pack", "bin/emll-agent", "qemu:max"),
    ],
)
def test_python_names_what_is_wrong(request, armv7_pack, tmp_path, fixture, name, place):
    file = shutil.copytree(request.getfixturevalue(fixture), tmp_path / "pack") / name
    for cause, data in damaged(file.read_bytes(), (armv7_pack / name).read_bytes()):
        file.write_bytes(data)
        with pytest.raises(PackError, match=f"{file.name} {cause}"):
            load(tmp_path / "pack", on=place)
