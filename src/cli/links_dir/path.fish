# Puts $KUBEPAWL_LINKS first on PATH, and again before each command: mise, direnv and conda put their own directories there.

function _kubepawl_links_first --on-event fish_preexec
    set -l others $PATH
    set -l index (contains -i -- "$KUBEPAWL_LINKS" $others); or return 0
    test $index -eq 1; and return 0
    set -e others[$index]
    set -gx PATH $KUBEPAWL_LINKS $others
    return 0
end

contains -- $KUBEPAWL_LINKS $PATH; or set -gx PATH $KUBEPAWL_LINKS $PATH
_kubepawl_links_first
