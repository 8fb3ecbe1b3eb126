# Bash completion for Tensoryard's programs. Commands, options, devices and settings come from the
# program itself.
# shellcheck shell=bash

_tensoryard_words() {
    local program="${1/#\~\//$HOME/}" command="$2" previous="$3" current="$4"
    case "$previous" in
    --precision) echo f32 f16 bf16 ;;
    --devices)
        echo auto
        tensoryard devices 2>/dev/null | sed -nE 's/^[* ]*([[:alnum:]_-]+:[^ ]+) .*/\1/p'
        ;;
    --set)
        # tensoryard-check takes only the keys of the plugin that it is given.
        [[ ${program##*/} == tensoryard-check ]] && return
        tensoryard config 2>/dev/null |
            awk '/^\[/ { section = substr($1, 2, length($1) - 2) } /=/ { print section "." $1 "=" }'
        ;;
    *)
        if [[ $current == -* ]]; then
            "$program" ${command:+"$command"} --help 2>/dev/null | grep -E '^  --' | grep -oE -- '--[a-z-]+'
        elif [[ ${program##*/} == tensoryard && -z $command ]]; then
            "$program" --help 2>/dev/null | sed -nE '/^Commands:/,/^$/ s/^  ([a-z]+) .*/\1/p'
        fi
        ;;
    esac
}

_tensoryard() {
    # Bash's own words end at colons and equals signs, which device names and settings hold.
    local line="${COMP_LINE:0:COMP_POINT}" words command="" listed=""
    read -ra words <<<"$line"
    [[ $line == *[[:space:]] ]] && words+=("")
    local current="${words[-1]}" previous="${words[-2]}"
    [[ $current == --*=* ]] && previous="${current%%=*}" current="${current#*=}"
    [[ ${1##*/} == tensoryard && ${#words[@]} -gt 2 ]] && command="${words[1]}"
    [[ $previous == --devices && $current == *,* ]] && listed="${current%,*},"
    mapfile -t COMPREPLY < <(compgen -P "$listed" \
        -W "$(_tensoryard_words "$1" "$command" "$previous" "$current")" -- "${current#"$listed"}")
    local settled="${current%"${current##*[:=]}"}"
    COMPREPLY=("${COMPREPLY[@]#"$settled"}")
    [[ $previous != --set ]] || compopt -o nospace 2>/dev/null
}

complete -o default -F _tensoryard tensoryard tensoryard-check tensoryard-llm
