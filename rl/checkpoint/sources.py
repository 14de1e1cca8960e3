"""A function's source, by which a later process recognises it among its own. The text is compared, and never run."""

import ast
import linecache
from functools import cache, lru_cache
from types import CodeType


def source_of(code: CodeType) -> str | None:
    """Its `def` or `lambda` without comments or layout. None if it has no file, as under `python -c`."""
    spans = [span for span in code.co_positions() if None not in span and span[2:] != (0, 0)]
    for node in reversed(_definitions("".join(file_lines(code)))):  # The innermost first.
        if isinstance(node, ast.Lambda):  # A line may hold several.
            start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
            is_inside = [start <= (span[0], span[2]) and (span[1], span[3]) <= end for span in spans]
            if code.co_name == "<lambda>" and node.lineno == code.co_firstlineno and spans and all(is_inside):
                return ast.unparse(node)
        elif node.name == code.co_name and code.co_firstlineno in [own.lineno for own in node.decorator_list] + [
            node.lineno
        ]:
            return ast.unparse(node)
    return None


def file_lines(code: CodeType) -> list[str]:
    """The function's file as it was when this was first asked."""
    return _file_lines(code, code.co_filename)  # Equal code may be in two files.


@cache
def _file_lines(code: CodeType, file: str) -> list[str]:
    linecache.checkcache(file)
    return linecache.getlines(file)


@lru_cache(8)
def _definitions(text: str) -> list[ast.Lambda | ast.FunctionDef]:
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Lambda | ast.FunctionDef)]
    except SyntaxError:  # The file is being edited.
        return []
