# The start of .zshenv: the functions for read.zsh, and the prompt's.
# _kubepawl_zdotdir holds the user's ZDOTDIR, if there is one, while ours stands in for it.

_kubepawl_exported=${#_kubepawl_zdotdir[@]}
setopt "${_kubepawl_rcs[@]}"

_kubepawl_before() {
  emulate -L zsh
  unset ZDOTDIR
  (( ! $#_kubepawl_zdotdir )) || typeset -g ZDOTDIR=$_kubepawl_zdotdir[1]
  (( ! _kubepawl_exported )) || export ZDOTDIR
  # Some systems' own zshrc puts it under ZDOTDIR.
  [[ $HISTFILE != $_kubepawl_dir[1]/* ]] || HISTFILE=${ZDOTDIR-$HOME}/${HISTFILE#$_kubepawl_dir[1]/}
}

# $1 is the file that has just been read.
_kubepawl_after() {
  emulate -L zsh
  local name value list other=${no_proxy:-$NO_PROXY} address=$_kubepawl_address[1]
  for name value in ${_kubepawl_names:^_kubepawl_values}; do export $name=$value; done
  unset $_kubepawl_removed
  if [[ -n $HTTPS_PROXY$https_proxy$ALL_PROXY$all_proxy ]]; then
    for name in no_proxy NO_PROXY; do
      list=${${(P)name}:-$other}
      [[ $list == '*' || ,$list, == *,$address,* ]] || list=${list:+$list,}$address
      export $name=$list
    done
  fi
  # After Ctrl-C, zsh reads no more files.
  if [[ -o rcs && $TRY_BLOCK_INTERRUPT != 1 && ( ( -o login && $1 != .zlogin ) || ( -o interactive && $1 == .zshenv ) ) ]]; then
    _kubepawl_zdotdir=(${ZDOTDIR+"$ZDOTDIR"})
    [[ ${(t)ZDOTDIR} == *export* ]] && _kubepawl_exported=1 || _kubepawl_exported=0
    typeset -g +x ZDOTDIR=$_kubepawl_dir[1]
  else
    unset -m '_kubepawl_*'
    unfunction _kubepawl_before _kubepawl_after
    if [[ -o interactive ]]; then precmd_functions+=(_kubepawl_prompt); else unfunction _kubepawl_prompt; fi
  fi
}

_kubepawl_prompt() {
  emulate -L zsh
  local behind='(kubepawl) ' around='(not behind kubepawl) '
  PS1=${${PS1//$behind}//$around}
  if [[ $KUBECONFIG == "${KUBEPAWL_RUN-none}" ]]; then PS1=$behind$PS1; else PS1=$around$PS1; fi
  # Last, so that it follows a theme that rebuilds the prompt.
  precmd_functions=(${precmd_functions:#_kubepawl_prompt} _kubepawl_prompt)
}

