"""Runs the user's command so that a failure early in a pipe or a list of commands is seen."""

import re

from bisector.core.output import STATUS

# Neither trap changes a status, as `pipefail` would. 141 is a writer whose reader had enough.
_REPORT = f"""\
_mxbisect_pipe() {{
    while [ $# -gt 1 ]; do case $1 in 0|141) ;; *) _mxbisect_failed=$1;; esac; shift; done
}}
_mxbisect_end() {{
    _mxbisect_last=$1; shift; _mxbisect_pipe "$@"
    if [ "$_mxbisect_last" = 0 ] && [ -n "${{_mxbisect_failed-}}" ]; then
        printf '\\n{STATUS} %s\\n' "$_mxbisect_failed" >&2
    fi
}}
trap '_mxbisect_failed=$?' ERR
trap '_mxbisect_end $? "${{PIPESTATUS[@]}}"' EXIT
"""
_AFTER_EACH_COMMAND = """trap '_mxbisect_pipe "${PIPESTATUS[@]}"' DEBUG\n"""
# Only bash tells those statuses. It is made to echo as `sh` does here.
_UNDER_BASH = """\
command -v bash > /dev/null || exec sh -c "$1"
if [ "$(echo '\\\\')" = '\\' ]; then escapes=-O; else escapes=+O; fi
exec bash --posix $escapes xpg_echo -c "$2$1" sh"""


def shell_argv(command: str) -> list[str]:
    """A command of several parts prints a last line with STATUS, if a hidden one of them failed."""
    has_pipe = re.search(r"(?<!\|)\|(?!\|)", command)
    if not has_pipe and not re.search(r"[;\n]", command.strip()):
        return ["sh", "-c", command]
    traps = _REPORT + (_AFTER_EACH_COMMAND if has_pipe else "")
    return ["sh", "-c", _UNDER_BASH, "sh", command, traps]
