"""SQL in which a comparison with NaN is NULL. DuckDB takes NaN for the greatest number."""

from typing import Any

import msgspec

from cliplake.query.select.engine import Engine

_OPERANDS = {"COMPARISON": ("left", "right"), "BETWEEN": ("input", "lower", "upper")}
_NULL_IF_NAN = (
    "case when typeof(operand) in ('FLOAT', 'DOUBLE') and isnan(try_cast(operand as double)) "
    "then null else comparison end"
)


def null_on_nan(engine: Engine, condition: str) -> str:
    """The condition, rewritten. One that does not parse comes back as it is, to fail when run."""
    tree, guard = (_parsed(engine, sql) for sql in (condition, _NULL_IF_NAN))
    if tree["error"]:
        return condition
    guarded = _guarded(tree, guard["statements"][0]["node"]["select_list"][0])
    text = msgspec.json.encode(guarded).decode()
    return str(engine.sql("select json_deserialize_sql(?)", [text]).item()).removeprefix("SELECT ")


def _parsed(engine: Engine, expression: str) -> Any:
    text = engine.sql("select json_serialize_sql(?)::text", [f"select ({expression}\n)"]).item()
    return msgspec.json.decode(text)


def _guarded(node: Any, guard: Any) -> Any:
    if isinstance(node, list):
        return [_guarded(part, guard) for part in node]
    if not isinstance(node, dict):
        return node
    result = {name: _guarded(part, guard) for name, part in node.items()}
    if node.get("class") in _OPERANDS and "DISTINCT" not in node["type"]:
        for side in _OPERANDS[node["class"]]:
            if node[side]["class"] != "CONSTANT":
                result = _filled(guard, {"operand": node[side], "comparison": result})
    return result


def _filled(template: Any, parts: dict[str, Any]) -> Any:
    """The template, with each of its columns replaced by the part of that name."""
    if isinstance(template, list):
        return [_filled(part, parts) for part in template]
    if not isinstance(template, dict):
        return template
    if template.get("class") == "COLUMN_REF":
        return parts[template["column_names"][0]]
    return {name: _filled(part, parts) for name, part in template.items()}
