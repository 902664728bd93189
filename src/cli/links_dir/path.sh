# shellcheck shell=sh disable=SC3030,SC3024,SC3045 # Those lines are only for bash or zsh.
# Puts $KUBEPAWL_LINKS first on PATH, and again before each prompt: mise, direnv and conda put their own directories there.

_kubepawl_links_first() {
  set -- "$?" ":$PATH:" ":${KUBEPAWL_LINKS-none}:"
  case $2 in
    "$3"*) ;;
    *"$3"*)
      set -- "$1" "${2%%"$3"*}:${2#*"$3"}"
      PATH=$KUBEPAWL_LINKS${2%:}
      ;;
  esac
  return "$1"
}

case :$PATH: in
  *":$KUBEPAWL_LINKS:"*) _kubepawl_links_first || : ;;
  *) export PATH="$KUBEPAWL_LINKS:$PATH" ;;
esac

if [ -n "${ZSH_VERSION-}" ]; then
  eval 'precmd_functions=(${precmd_functions[@]:+"${precmd_functions[@]:#_kubepawl_links_first}"} _kubepawl_links_first)'
elif [ -n "${BASH_VERSION-}" ] && [ "${-#*i}" != "$-" ]; then
  case ${PROMPT_COMMAND-} in
    *_kubepawl_links_first*) ;;
    *)
      PROMPT_COMMAND="${PROMPT_COMMAND-}
_kubepawl_links_first"
      # A shell that inherited it would lack the function.
      export -n PROMPT_COMMAND
      ;;
  esac
fi
