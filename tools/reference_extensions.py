"""Griffe extensions for the API reference, which show examples as code and follow assignments.

Read from the source, `sum = reductions.sum` in a class body is an attribute with no docstring.
`BoundNames` asks the imported package what such a name is, and documents it as that function.
"""

import inspect
import re
from contextlib import suppress
from typing import Any

import griffe


def _is_public(path: str) -> bool:
    return not any(part.startswith("_") for part in path.split("."))


class FencedExamples(griffe.Extension):
    """Markdown would read a bare `>>>` as a quotation."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            text = obj.docstring.value
            obj.docstring.value = re.sub(r"(?m)^>>> .*(?:\n.+)*", r"```pycon\n\g<0>\n```", text)


class BoundNames(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        # Griffe would take `bool` in every annotation for the dtype, and show it as `bool_`.
        pkg.del_member("bool")
        pkg.exports = [name for name in pkg["_exports"].exports if name != "bool"]
        self._bind(pkg["_exports"])
        owners = [pkg, *(x for x in pkg.members.values() if not x.is_alias and x.is_module)]
        for module in [x for x in owners if _is_public(x.path)]:
            self._bind(module)
            for name in module.exports or ():
                found = griffe.dynamic_import(f"{module.path}.{name}")
                is_ours = inspect.isclass(found) and found.__module__.startswith(pkg.name)
                # A second name for a class, such as `ndarray`, has no members of its own.
                if is_ours and found.__name__ == name:
                    exported = module[str(name)]
                    for base in (exported, *exported.mro()):
                        self._bind(base.final_target if base.is_alias else base)

    def _bind(self, owner: griffe.Object) -> None:
        runtime = griffe.dynamic_import(owner.path)
        for name, member in list(owner.members.items()):
            if member.is_alias or not member.is_attribute or not _is_public(name):
                continue
            found = getattr(runtime, name, None)
            if not (inspect.isfunction(found) or inspect.ismethod(found)):
                continue
            target = member
            with suppress(KeyError):
                target = owner.modules_collection[f"{found.__module__}.{found.__qualname__}"]
            if target.is_function:
                member = griffe.Function(name, parameters=target.parameters, returns=target.returns)
                member.docstring = target.docstring
                owner.set_member(name, member)
            else:
                # Made by a factory, as `addi` is, so it has no `def` of its own to point at.
                member.docstring = griffe.Docstring(found.__doc__ or "", parent=member)
                member.value = None
