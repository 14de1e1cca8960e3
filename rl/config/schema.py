"""The JSON Schema of a setting as a config file writes it, where code is a name and None may be a word."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from rl.config.sections import SCHEDULERS
from rl.config.setting import Setting, list_validator

Schema = dict[str, Any]
NAME_PATTERN = r"^[^\s:\d][^\s:]*:[^\s:\d][^\s:]*$"
CODE = {"$ref": "#/$defs/code"}
_NAME = {"anyOf": [{"type": "string", "pattern": NAME_PATTERN}, {"enum": SCHEDULERS}]}
_CODE_DEFINITION = {
    "description": "`module:name`, or `{_use: module:name}` with any arguments beside it.",
    "anyOf": [_NAME, {"type": "object", "required": ["_use"], "properties": {"_use": _NAME}}],
}


class _FileSchema(GenerateJsonSchema):
    """Wherever Python takes a class, a function or an object, a file names one."""

    def callable_schema(self, schema: Any) -> Any:
        return {"allOf": [_CODE_DEFINITION]}

    is_instance_schema = is_subclass_schema = callable_schema


def setting_schema(declared: Setting, definitions: Schema) -> Schema:
    """What the schema refers to is added to `definitions`, which the caller puts under the root's `$defs`."""
    generated = list_validator(declared.annotation).json_schema(schema_generator=_FileSchema)
    definitions |= _with_code_references(generated.get("$defs", {})) | {"code": _CODE_DEFINITION}
    own = _with_code_references(generated["items"])
    forms = own["anyOf"] if own.keys() == {"anyOf"} else [own]
    if {"type": "null"} in forms:
        forms.append({"type": "string", "pattern": f"^({any_case('none')}|{any_case('null')})$"})
    default = {"default": declared.default} if isinstance(declared.default, str | int | float | None) else {}
    return {"description": declared.doc, **default, "anyOf": forms + [CODE] * (CODE not in forms)}


def object_schema(properties: Schema, **more: Any) -> Schema:
    """These keys and no others. It may be left empty, which YAML reads as null."""
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False, **more}


def any_case(word: str) -> str:
    """A pattern for it. JSON Schema has no flag to ignore letter case."""
    return "".join(f"[{letter.upper()}{letter.lower()}]" for letter in word)


def _with_code_references(schema: Any) -> Any:
    """Pydantic refuses a reference that it has not made, so the definition of code is replaced by one afterwards."""
    if isinstance(schema, list):
        return list(map(_with_code_references, schema))
    if not isinstance(schema, dict):
        return schema
    if schema.get("allOf") == [_CODE_DEFINITION]:
        return CODE
    return {key: _with_code_references(value) for key, value in schema.items()}
