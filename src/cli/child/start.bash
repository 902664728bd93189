# shellcheck shell=bash disable=SC2154,SC1090,SC1091 # kubepawl writes the lists above, and the files are the user's.
# Reads the user's start-up files in bash's place, and then puts the shell back behind the proxy.

# The functions come first, so that no alias of the user's applies to them.
_kubepawl_restore() {
  local index name list other=${no_proxy:-${NO_PROXY-}}
  for index in "${!_kubepawl_names[@]}"; do
    export "${_kubepawl_names[index]}=${_kubepawl_values[index]}"
  done
  unset "${_kubepawl_removed[@]}"
  [[ ${HTTPS_PROXY-}${https_proxy-}${ALL_PROXY-}${all_proxy-} ]] || return 0
  for name in no_proxy NO_PROXY; do
    list=${!name:-$other}
    [[ $list == '*' || ,$list, == *,"$_kubepawl_address",* ]] || list=${list:+$list,}$_kubepawl_address
    export "$name=$list"
  done
}

_kubepawl_prompt() {
  local status=$? behind='(kubepawl) ' around='(not behind kubepawl) ' prompt=${PS1-}
  # Ctrl-C in a start-up file ends this script with it.
  [[ ! ${_kubepawl_address-} ]] || _kubepawl_finish
  prompt=${prompt//"$behind"/}
  prompt=${prompt//"$around"/}
  if [[ ${KUBECONFIG-} == "${KUBEPAWL_RUN-none}" ]]; then PS1=$behind$prompt; else PS1=$around$prompt; fi
  _kubepawl_hook_prompt
  return "$status"
}

# Last, so that it follows a theme that rebuilds the prompt.
_kubepawl_hook_prompt() {
  local each kept=()
  if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 501)); then
    # An element of its own survives an assignment to PROMPT_COMMAND, which sets only the first.
    for each in "${PROMPT_COMMAND[@]-}"; do
      [[ $each == _kubepawl_prompt ]] || kept+=("$each")
    done
    PROMPT_COMMAND=("${kept[@]-}" _kubepawl_prompt)
  elif [[ ${PROMPT_COMMAND[0]-} != *_kubepawl_prompt* ]]; then
    printf -v PROMPT_COMMAND '%s\n%s' "${PROMPT_COMMAND[0]-}" _kubepawl_prompt
    export -n PROMPT_COMMAND
  fi
}

_kubepawl_finish() {
  _kubepawl_restore
  [[ ! $_kubepawl_nounset ]] || set -u
  if [[ $- == *i* ]]; then _kubepawl_hook_prompt; else unset -f _kubepawl_prompt _kubepawl_hook_prompt; fi
  unset -f _kubepawl_restore _kubepawl_find _kubepawl_finish
  unset _kubepawl_{names,values,removed,address,steps,hook,rcfile,file,nounset}
}

# Sets _kubepawl_file to the file that bash would take $1 to name, and fails if there is none.
_kubepawl_find() {
  case $1 in
    '') return 1 ;;
    /*) _kubepawl_file=$1 ;;
    \~/*) _kubepawl_file=~/${1#*/} ;;
    *) _kubepawl_file=./$1 ;;
  esac
  [[ -e $_kubepawl_file ]]
}

# One command, for the same reason, and no function, in which the user's `declare` would make locals.
{
  # Under -u, an unset variable in a start-up file would end this script with it.
  _kubepawl_nounset=${-//[!u]/}
  set +u
  [[ $- != *i* ]] || _kubepawl_hook_prompt
  case ${#_kubepawl_hook[@]} in
    1) unset "${_kubepawl_hook[0]}" ;;
    2) export "${_kubepawl_hook[0]}=${_kubepawl_hook[1]}" ;;
  esac
  if [[ ${_kubepawl_steps[*]} == *leave-posix* ]]; then
    set +o posix
    shopt -u inherit_errexit 2>/dev/null
    [[ ${HISTFILE-} != ~/.sh_history || $(export -p) == *' HISTFILE='* ]] || HISTFILE=~/.bash_history
  fi
  if [[ ${_kubepawl_steps[*]} == *profile* ]]; then
    if [[ -e /etc/profile ]]; then . /etc/profile; fi
    if _kubepawl_find ~/.bash_profile || _kubepawl_find ~/.bash_login || _kubepawl_find ~/.profile; then
      . "$_kubepawl_file"
    fi
  fi
  if [[ ${_kubepawl_steps[*]} == rc ]] && _kubepawl_find "$_kubepawl_rcfile"; then . "$_kubepawl_file"; fi
  if [[ ${_kubepawl_steps[*]} == *hook* ]]; then
    _kubepawl_file=${_kubepawl_hook[0]}
    _kubepawl_file=${!_kubepawl_file-}
    # As bash expands it.
    [[ $_kubepawl_file != *[\$\`]* ]] || eval "_kubepawl_file=\"$_kubepawl_file\""
    if _kubepawl_find "$_kubepawl_file"; then . "$_kubepawl_file"; fi
  fi
  _kubepawl_finish
}
