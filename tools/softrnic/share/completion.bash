# Completes softrnic's commands and options, which it reads from --help.

_softrnic() {
	local IFS=$' \t\n' command=${COMP_WORDS[1]} word=$2 previous=$3 choices='' index
	local help
	if ((COMP_CWORD == 1)); then
		choices=$("$1" --help | sed -n '/^Subcommands:/,/^$/s/^  \([a-z]\+\) .*/\1/p')
		mapfile -t COMPREPLY < <(compgen -W "$choices --help --version" -- "$word")
		return
	fi
	help=$("$1" "$command" --help 2>/dev/null)

	# What an option takes, such as FILE or on|off; nothing for a flag.
	_softrnic_value() { awk -v name="$1" '$1 == name && /^  [^ ]+ [^ ]/ { print $2 }' <<<"$help"; }

	if [[ $command == run ]]; then
		for ((index = 2; index <= COMP_CWORD; index++)); do
			if [[ ${COMP_WORDS[index - 1]} == -- || ${COMP_WORDS[index]} != [-=]* ]]; then
				_command_offset "$index"
				return
			fi
			[[ -z $(_softrnic_value "${COMP_WORDS[index]}") ]] || index=$((index + 1))
			[[ ${COMP_WORDS[index]-} != = ]] || index=$((index + 1))
		done
	fi

	case $previous in
	--transport) choices='roce iwarp' ;;
	--log) choices='off error warn info debug' ;;
	--mpa-rtr) choices='send write read none' ;;
	--netdev) choices=$(ls /sys/class/net) ;;
	*)
		choices=$(_softrnic_value "$previous" | sed -n 's/|/ /gp')
		[[ $word != -* ]] || choices=$(sed -n 's/^  \(-h,\)\?\(--[a-z-]\+\).*/\2/p' <<<"$help")
		;;
	esac
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _softrnic softrnic
