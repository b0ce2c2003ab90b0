"""Writes the files by which CMake and pkg-config find a pack, wherever it is moved."""

from pathlib import Path

from emll_tvm.compiler.targets import Target
from emll_tvm.compiler.toolchain import ARCHITECTURE_MACROS
from emll_tvm.spec.manifest import shared_folder
from emll_tvm.spec.release import VERSION

_CMAKE_CONFIG = """\
if(TARGET emll::emll)
  return()
endif()
include(CMakeFindDependencyMacro)
find_dependency(Threads)
get_filename_component(_emll_pack "${{CMAKE_CURRENT_LIST_DIR}}/../../.." ABSOLUTE)

# Only the compiler knows what it builds for: CMAKE_SYSTEM_PROCESSOR may be this computer's.
include(CheckSymbolExists)
check_symbol_exists({macro} "" EMLL_HAS{macro})
if(NOT EMLL_HAS{macro})
  set(emll_FOUND FALSE)
  set(emll_NOT_FOUND_MESSAGE
    "The pack ${{_emll_pack}} is for {architecture}, and your compiler is not: use another pack.")
  unset(_emll_pack)
  return()
endif()

# The shared libraries load this one from beside them. Install it with them, but do not link it.
add_library(emll::kernels SHARED IMPORTED)
set_target_properties(emll::kernels PROPERTIES
  IMPORTED_LOCATION "${{_emll_pack}}/{shared}/libemll_kernels.so"
  IMPORTED_SONAME libemll_kernels.so)
"""
_CMAKE_TARGET = """
add_library(emll::{name} {kind} IMPORTED)
set_target_properties(emll::{name} PROPERTIES
  IMPORTED_LOCATION "${{_emll_pack}}/{file}"
  INTERFACE_INCLUDE_DIRECTORIES "${{_emll_pack}}/include"
  {more})
"""
_CMAKE_VERSION = f"""\
set(PACKAGE_VERSION {VERSION})
if(NOT PACKAGE_FIND_VERSION VERSION_GREATER PACKAGE_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_FIND_VERSION VERSION_EQUAL PACKAGE_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
"""
_PKG_CONFIG = """\
prefix=${{pcfiledir}}/../..
libdir=${{prefix}}/{shared}

Name: {name}
Description: GEMM kernels for {target.architecture} {target.os}
Version: {version}
Cflags: -I${{prefix}}/include
Libs: -L${{libdir}} -l{name}
Libs.private: -L${{prefix}}/lib -pthread
"""
# Of each library, CMake's targets for its shared and its static form.
_LIBRARIES = {"emll": ("emll", "static"), "emll_compat": ("compat", "compat_static")}


def write_build_files(target: Target, pack: Path) -> None:
    shared = shared_folder(target.architecture, target.os)
    macro = ARCHITECTURE_MACROS[target.architecture]
    config = _CMAKE_CONFIG.format(macro=macro, architecture=target.architecture, shared=shared)
    files = {}
    for library, (shared_name, static_name) in _LIBRARIES.items():
        if not (pack / f"lib/lib{library}.a").exists():
            continue
        config += _CMAKE_TARGET.format(
            name=shared_name,
            kind="SHARED",
            file=f"{shared}/lib{library}.so",
            more=f"IMPORTED_SONAME lib{library}.so",
        )
        config += _CMAKE_TARGET.format(
            name=static_name,
            kind="STATIC",
            file=f"lib/lib{library}.a",
            more="INTERFACE_LINK_LIBRARIES Threads::Threads",
        )
        files[f"lib/pkgconfig/{library}.pc"] = _PKG_CONFIG.format(
            name=library, shared=shared, target=target, version=VERSION
        )
    files["lib/cmake/emll/emllConfig.cmake"] = config + "\nunset(_emll_pack)\n"
    files["lib/cmake/emll/emllConfigVersion.cmake"] = _CMAKE_VERSION
    for name, text in files.items():
        (pack / name).parent.mkdir(parents=True, exist_ok=True)
        (pack / name).write_text(text)
