# shellcheck shell=bash
# For the scripts that try a release.

fail() { echo "${0##*/}: $*" >&2; exit 1; }

says() { # CODE TEXT COMMAND...
  local code=$1 text=$2 ended=0
  shift 2
  said=$("$@" 2>&1) || ended=$?
  [[ $ended = "$code" && $said == *"$text"* ]] || fail "$* should end with $code and say '$text'; it ended with $ended: $said"
  echo "ok: $*"
}
