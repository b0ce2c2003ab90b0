"""Writes the C source through which the agent calls the public functions, and its own, by name."""

import re
from collections.abc import Iterable
from pathlib import Path

from emll_tvm.spec.headers import RUNTIME

_DECLARATION = re.compile(r"EMLL_(?:AGENT_)?API\s+(emll_status|void)\s+(\w+)\(([^)]*)\)")
_OWN = [RUNTIME / "agent" / name for name in ("timing.h", "models.h")]


def dispatch_source(headers: Iterable[Path]) -> str:
    """Covers every function whose parameters are all pointers, since a request holds no others."""
    includes, calls = ['#include "agent/agent.h"'], []
    for header in [*headers, *_OWN]:
        for returns, name, text in _DECLARATION.findall(header.read_text()):
            parameters = text.split(",")
            if all("*" in parameter for parameter in parameters):
                call = f"{name}({', '.join(f'a[{n}]' for n in range(len(parameters)))})"
                result = f"{call}, EMLL_OK" if returns == "void" else call
                folder = "agent/" if header in _OWN else ""
                includes.append(f'#include "{folder}{header.name}"')
                calls.append(f'  if (!strcmp(name, "{name}")) return {result};')
    signature = "emll_status emll_dispatch(const char *name, void **a) {"
    calls += ["  return emll_not_offered(name);", "}", ""]
    return "\n".join([*dict.fromkeys(includes), signature, *calls])
