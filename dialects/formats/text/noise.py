"""Undoing what loggers, terminals and mail do to a text. Every op stays on its first line."""

import re

# A possessive group is written (?>(?:...)*), since Python before 3.11.5 mishandles (?:...)*+.
STRING = (
    r'(?<=[:\[,])\s*+"'
    r'(?>(?:[^"\\]++|\\"(?!(?:,\w++:|\})[^"\n]*+(?:\n|\Z|(?<=[:\[])"))|\\)*)'
    r'"(?=\s*+[,\]}])'
)
"""The grammar's string, but only where an attribute can be: one that is cut off takes nothing."""
COMMENT = r"(?://|(?<!<)\#)[^\n]*+"
GAP = rf"(?>(?:\s++|{COMMENT})*)"
HEAD = r"\(\s*+(?>%[%\w\s.,]*+|)\)\s*+=(?![=>])"
OP_LIKE = re.compile(
    r"^\(%|^\(\)?\s*+=?$|\(\s*+%[a-z_]*+\d++[,)]"
    r'|=\s*+"(?:pd|builtin|cf|\w++(?<=_op))\.'
    r'|"\s*+\(%(?![sdfgr]\b)'  # but not the format string "(%s)"
    r"|\)\s*+->\s*+[\w.]*+<"
)
"""Enough of an op that a line which holds it cannot pass for prose."""
LOGGED = "\u2002"
"""The space that replaces a glog prefix, and so tells a message from a line of its own."""

_INVISIBLE = re.compile(r"\x1b\[[0-9;?]*+[A-Za-z]|[\ufeff\u200b\u2060]")
_MARGIN = re.compile(r"^(?:(?>(?:[^\S\n]*+>)+)|\d{4}-\d\d-\d\d[T ][\d:.,]++Z?+(?=\s))", re.M)
_COMPACT_OP = re.compile(r"%[\w.@]++\s*+=\s*+[\w.]++\(")
_GLOG = re.compile(r"[IWEF]\d{4}(?>(?:\d{4})?) \d\d:\d\d:\d\d\.\d++ ++\w++ [\w.+-]++:\d++\] ?+")
_GLOG_HINT = re.compile(r":\d\d:\d\d\.")
_MESSAGES = rf"{STRING}|{COMMENT}|(?P<prefix>{_GLOG.pattern})(?P<message>[^\n]*+)"
_OF_A_PROGRAM = re.compile(r"^\s*+(?:\}\s*+$|\}\s*+else|\^kw|\^%|%kwarg_)|\{\s*+(?://[^{]*+)?$")
_OP_START = re.compile(rf"\s*+{HEAD}")
_LINE_START = re.compile(
    rf"\s*+(?:{HEAD}|\}}?\s*+$|\}} else|\^|%kwarg_|// |\# |```|{_GLOG.pattern})"
)
_JOINT = "\ufeff"  # free to mark a line break that is to go, since the text's own have been removed


def without_decoration(text: str) -> str:
    """Remove colour codes, invisible characters, carriage returns, and a margin of `>` or times."""
    if "\x1b" in text or not text.isascii():
        text = _INVISIBLE.sub("", text)
    if "\r" in text:
        text = re.sub(r"(?<!\r)\r++\n", "\n", text) if "\n" in text else text.replace("\r", "\n")
    first_op = re.search(HEAD, text) or _COMPACT_OP.search(text)
    if first_op and _MARGIN.match(text, text.rfind("\n", 0, first_op.start()) + 1):
        text = _MARGIN.sub("", text)
    return text


def with_whole_lines(text: str) -> str:
    """Join the lines that a fixed width or a glog message has broken, in an undecorated text."""
    text = _unwrapped(text)
    return _without_glog(text) if _GLOG_HINT.search(text) else text


def _unwrapped(text: str) -> str:
    """Join the lines that were broken at a fixed width, perhaps within a token."""
    lines = text.split("\n")
    longest_first = sorted(lines, key=len, reverse=True)
    width = next((len(line) for line in longest_first if _OP_START.match(line)), 0)
    broken = [
        i
        for i, line in enumerate(lines[:-1])
        if len(line) == width and not _LINE_START.match(lines[i + 1])
    ]
    if not width or all(_may_end(lines[i]) for i in broken):
        return text
    for index in broken:
        lost_space = lines[index + 1].startswith(("imag:", "TYPE>>"))  # tokens that hold a space
        lines[index] += " " + _JOINT if lost_space else _JOINT
    return _joined("\n".join(lines))


def _may_end(line: str) -> bool:
    """Does the line end an op or a comment, or stop within a string?"""
    _, arrow, types = line.rpartition("->")
    if " //" in line or " #" in line or _GLOG.search(line):
        return True
    if arrow:
        is_balanced = types.count("<") == types.count(">")
        return is_balanced and (types.rstrip()[-1:] in ">]{}" or "cf." in types)
    return line.rpartition('"')[0].endswith(":")


def _joined(text: str) -> str:
    """Move each marked line break to the end of the whole line."""
    lines = text.replace(_JOINT + "\n", _JOINT).split("\n")
    return "\n".join([line.replace(_JOINT, "") + "\n" * line.count(_JOINT) for line in lines])


def _without_glog(text: str) -> str:
    """Blank the prefix of a message that holds a program, and make any other message a comment."""

    def replace(match: re.Match[str]) -> str:
        prefix, message = match.group("prefix", "message")
        if prefix is None:
            return match[0]
        if OP_LIKE.search(message) or _OP_START.match(message) or _OF_A_PROGRAM.search(message):
            return LOGGED * len(prefix) + message
        # Standard error breaks into a line of standard output wherever a buffer happens to end.
        is_within_line = text[match.start() - 1 : match.start()] not in "\n"
        after = text[match.end() + 1 : match.end() + 200]
        new_line_follows = _LINE_START.match(after.partition("\n")[0]) or after.startswith("{\n")
        if is_within_line and not new_line_follows:
            return _JOINT
        return "//".ljust(len(prefix)) + message

    return _joined(re.sub(_MESSAGES, replace, text))
