# Shell helpers for the scripts beside this file. Source it; it sets $top and $cache.
# shellcheck shell=bash disable=SC2034

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XNND_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/xnnd}

say() { printf '==> %s\n' "$*" >&2; }

die() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
	exit 1
}

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	elif command -v sudo >/dev/null; then
		sudo "$@"
	else
		die "run this as root, then try again: $*"
	fi
}

# Prints Debian or Ubuntu, for those systems and the ones made from them, or nothing.
distribution() (
	[ -r /etc/os-release ] || exit 0
	# shellcheck disable=SC1091
	. /etc/os-release
	case " $ID ${ID_LIKE:-} " in
	*' ubuntu '*) echo Ubuntu ;;
	*' debian '*) echo Debian ;;
	esac
)

# Prints the version of a package that apt would install, or nothing.
offered_version() {
	LC_ALL=C apt-cache policy "$1" | sed -n 's/^ *Candidate: \([0-9].*\)/\1/p'
}

is_new_xnnpack() { [ -n "$1" ] && dpkg --compare-versions "$1" ge 0.0~git20241108; }

# Installs those of the named packages that are missing.
need_packages() {
	local package missing=()
	command -v dpkg-query >/dev/null || return 0
	for package; do
		[ "$(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | head -n 1)" = installed ] ||
			missing+=("$package")
	done
	[ ${#missing[@]} -gt 0 ] || return 0
	say "installing ${missing[*]}"
	as_root apt-get -qq update || say "some package lists could not be updated"
	as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=300 \
		--no-install-recommends install "${missing[@]}" >/dev/null
}

# archive_of Debian|Ubuntu: prints the address of the archive that this machine uses.
archive_of() {
	# shellcheck disable=SC2016
	local query=(apt-get indextargets --format '$(REPO_URI) $(RELEASE)' "Label: $1" 'Identifier: Packages')
	[ -n "$("${query[@]}")" ] || as_root apt-get -qq update >&2 || true
	"${query[@]}" | awk '$2 !~ /-security$/ && !seen++ { print $1 }' | grep . || die "apt knows no $1 archive"
}

# need_python NAME REQUIREMENT...: prints the folder of a cached virtual environment that has them.
need_python() {
	local venv=$cache/venv-$1
	shift
	if [ "$(cat "$venv/requirements" 2>/dev/null)" != "$*" ]; then
		say "installing $*"
		python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
		{ python3 -m venv "$venv" && "$venv/bin/pip" install -q --disable-pip-version-check "$@"; } >&2 ||
			die "could not install $*"
		echo "$*" >"$venv/requirements"
	fi
	echo "$venv"
}
