# Reads the user's NAME, and then puts the shell back behind the proxy.
# No function does the reading, since the user's `typeset` would make locals in it.
{
  _kubepawl_before
  if [[ -o rcs && -r ${ZDOTDIR-$HOME}/NAME ]]; then \builtin source "${ZDOTDIR-$HOME}/NAME"; fi
} always {
  _kubepawl_after NAME
}
