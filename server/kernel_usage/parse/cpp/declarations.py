"""Finds the templates and the enumerations that a C++ file declares.

It may miss a declaration, such as one that a macro makes. A name that it does give is one that
the file gives.
"""

from __future__ import annotations

import re
from typing import Container, Iterator, NamedTuple, Sequence

from kernel_usage.model.declarations import Enumeration, Template, TemplateParameter
from kernel_usage.parse.cpp.source import SourceText

_ALIAS = re.compile(r"\s*using\s+(\w+)")
_TEMPLATE = re.compile(r"template\s*<")
_END_OF_HEAD = re.compile(r"[;{]")
_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)"
_ATTRIBUTE = re.compile(
    rf"\[\[.*?\]\]|\b(?:__\w+|alignas|decltype|requires|[A-Z][A-Z\d]*_[A-Z\d_]+)\s*{_PARENTHESES}|#",
    re.DOTALL,
)
_CLASS = re.compile(
    r"\s*(?:struct|class|union)\s+(?:[A-Z\d_]+\s+(?!final\b))*(\w+)\s*(?:final\b\s*)?(<|:(?!:)|$)"
)
_FUNCTION = re.compile(r"[^(=]*?(?<![\w:])(\w+)\s*\(")
_DEFAULT = re.compile(r"(?<![=!<>])=(?!=)")
_NAMED = re.compile(r"(.*(?:[>*&.] ?|\w ))([A-Za-z_]\w*)")
_NUMBER_TYPE = re.compile(r"(?:\b(?:int|long|short|char|signed|unsigned)|_t)$")
_KEYWORDS = {"auto", "bool", "char", "class", "int", "long", "short", "typename", "unsigned"}
_SEQUENCE_OF_NAMES = re.compile(r"[\w:]+ ?< ?(\w+(?:, ?\w+)*) ?>")
_ENUM = re.compile(r"enum\s+(?:(?:class|struct)\s+)?(\w+)\s*(?::[\w\s:]+)?\{")
_UNKNOWN_REST = TemplateParameter(None, "any", is_pack=True)


class Declared(NamedTuple):
    """A template as one place in a file declares it."""

    name: str
    template: Template
    is_defined: bool  # it has a body here
    pattern: Sequence[str] | None  # the arguments of a partial specialisation


def declared_templates(source: SourceText, wanted: Container[str]) -> Iterator[Declared]:
    """The class templates and function templates that have one of the wanted names."""
    code, position = source.code, 0
    while found := _TEMPLATE.search(code, position):
        listed = source.list_at(found.end() - 1)
        items, position = listed or ([], found.end())
        end = _END_OF_HEAD.search(code, position)
        if not items or end is None:
            continue
        head = _ATTRIBUTE.sub(lambda one: " " * len(one[0]), code[position : end.start()])
        as_class = _CLASS.match(head)
        named = as_class or _FUNCTION.match(head)
        if named is None or named[1] not in wanted:
            continue
        pattern = None
        if as_class and as_class[2] == "<":
            pattern = (source.list_at(position + as_class.start(2)) or ([], 0))[0]
        template = Template(
            source.scope_at(found.start()), not as_class, template_parameters(items)
        )
        yield Declared(named[1], template, end[0] == "{", pattern)


def declared_enumerations(
    source: SourceText, wanted: Container[str]
) -> Iterator[tuple[str, Enumeration]]:
    """Each wanted `enum` with its name."""
    for found in _ENUM.finditer(source.code):
        listed = source.list_at(found.end() - 1) if found[1] in wanted else None
        if listed:
            yield found[1], Enumeration(source.scope_at(found.start()), _enumerators(listed[0]))


def settled_templates(declarations: Sequence[Declared]) -> list[Template]:
    """Of all the declarations of one name, those whose parameters' names count.

    A class's definition outranks its forward declarations, which may name them otherwise.
    """
    settled: list[Template] = []
    for one in declarations:
        template = one.template
        if not template.is_function:
            kin = [other for other in declarations if other.template[:2] == template[:2]]
            is_outranked = not one.is_defined and any(k.is_defined and not k.pattern for k in kin)
            if one.pattern is not None or is_outranked:
                continue
            specialisations = [other for other in kin if other.pattern is not None]
            if not one.is_defined and len(specialisations) == 1:
                template = _with_names_of(specialisations[0], template)
        if template not in settled:
            settled.append(template)
    return settled


def _with_names_of(specialisation: Declared, primary: Template) -> Template:
    """The only body that a class has is the one in use, so its names are the ones to know."""
    pattern = specialisation.pattern or ()
    if len(pattern) != len(primary.parameters):
        return primary
    own = {one.name for one in specialisation.template.parameters if not one.is_pack}
    parameters = []
    for parameter, argument in zip(primary.parameters, pattern):
        sequence = _SEQUENCE_OF_NAMES.fullmatch(argument)
        elements = [_tidy(name.strip()) for name in sequence[1].split(",")] if sequence else []
        if _tidy(argument) in own:
            parameter = parameter._replace(name=_tidy(argument))
        elif elements and own.issuperset(elements):
            parameter = parameter._replace(elements=elements)
        parameters.append(parameter)
    return primary._replace(parameters=parameters)


def template_parameters(items: list[str]) -> list[TemplateParameter]:
    """Reads the items between the brackets of `template <...>`."""
    parameters: list[TemplateParameter] = []
    for item in items:
        if "#" in item:  # after an #if, no parameter's position is certain
            return [*parameters, _UNKNOWN_REST]
        parameters.append(_parameter(item))
    return parameters


def _parameter(item: str) -> TemplateParameter:
    declarator, *default = (part.strip() for part in _DEFAULT.split(item, maxsplit=1))
    named = _NAMED.fullmatch(declarator)
    kind, name = (named[1], named[2]) if named and named[2] not in _KEYWORDS else (declarator, None)
    return TemplateParameter(
        name=name and _tidy(name),
        kind=_kind(kind.replace("...", "").strip()),
        is_pack=kind.rstrip().endswith("..."),
        default=default[0] if default else None,
    )


def _kind(written: str) -> str:
    if written in ("typename", "class") or written.startswith("template"):
        return "type"
    if written == "bool":
        return "bool"
    return "number" if _NUMBER_TYPE.search(written) else "any"


def _tidy(name: str) -> str:
    """`kPadM_` has its underscore only to leave `kPadM` free for a member of the class."""
    return name.rstrip("_") or name


def _enumerators(items: list[str]) -> dict[str, str]:
    """A value that is not a plain number stays unknown, and so do those that count on from it."""
    names: dict[str, str] = {}
    following: int | None = 0
    for item in filter(None, items):
        if "#" in item:
            break
        name, equals, written = (part.strip() for part in item.partition("="))
        value = _integer(written) if equals else following
        following = None if value is None else value + 1
        if value is not None and name.isidentifier():
            names.setdefault(str(value), name)
    return names


def _integer(written: str) -> int | None:
    try:
        return int(written.rstrip("uUlL"), 0)
    except ValueError:
        return None


def every_template(source: SourceText) -> Iterator[tuple[str, Sequence[TemplateParameter]]]:
    """The name and the parameters of each template, those of aliases too."""
    for declared in declared_templates(source, set(re.findall(r"\w+", source.code))):
        if declared.pattern is None:
            yield declared.name, declared.template.parameters
    for found in _TEMPLATE.finditer(source.code):
        items, end = source.list_at(found.end() - 1) or ([], 0)
        if alias := items and _ALIAS.match(source.code, end):
            yield alias[1], template_parameters(items)
