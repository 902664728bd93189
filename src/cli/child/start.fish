# Puts the shell back behind the proxy, after the user's configuration.

function _kubepawl_restore
    set -l index 0
    for name in $_kubepawl_names
        set index (math $index + 1)
        set -gx $name $_kubepawl_values[$index]
    end
    # A universal variable is every session's, so it stays.
    set -eg $_kubepawl_removed
    test -n "$HTTPS_PROXY$https_proxy$ALL_PROXY$all_proxy"; or return 0
    set -l other (string split -n , -- "$no_proxy")
    set -q other[1]; or set other (string split -n , -- "$NO_PROXY")
    for name in no_proxy NO_PROXY
        set -l list (string split -n , -- $$name '')
        set -q list[1]; or set list $other
        test "$list" = '*'; or contains -- $_kubepawl_address $list; or set -a list $_kubepawl_address
        set -gx $name (string join , -- $list)
    end
end
_kubepawl_restore
functions -e _kubepawl_restore
set -eg _kubepawl_names _kubepawl_values _kubepawl_removed _kubepawl_address

status is-interactive; or return 0

# Before each prompt, since a theme or a virtualenv may have replaced fish_prompt.
function _kubepawl_wrap_prompt --on-event fish_prompt
    functions fish_prompt | string match -q '*_kubepawl_label*'; and return
    # A new name each time: the replacement may well call an earlier wrapper.
    set -ga _kubepawl_themes _kubepawl_theme_(count $_kubepawl_themes)
    set -l theme $_kubepawl_themes[-1]
    functions -q fish_prompt; or function fish_prompt
        echo '> '
    end
    functions -c fish_prompt $theme
    function fish_prompt --inherit-variable theme
        # First, so that the theme sees the last command's status.
        set -l lines ($theme $argv)
        _kubepawl_label
        string replace -ra '\((not behind )?kubepawl\) ' '' -- "$lines[1]" $lines[2..]
    end
end

function _kubepawl_label
    if set -q KUBECONFIG; and test "$KUBECONFIG" = "$KUBEPAWL_RUN"
        printf '(kubepawl) '
    else
        printf '(not behind kubepawl) '
    end
end
