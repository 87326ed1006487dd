# Functions that install what the other scripts need. Source it; it moves to the repository's root.
# shellcheck shell=bash

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
cache=${XDG_CACHE_HOME:-$HOME/.cache}/funneld
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

# The release that the rocksdb crate bundles; a prebuilt library must be the same.
rocksdb_version=11.8.1

say() { echo "==> $*" >&2; }
fail() { echo "error: $*" >&2; exit 1; }
has() { command -v "$1" >/dev/null; }

# Queues a Debian package unless the command after it succeeds. `install_needed` installs the queue.
needed=()
need() { "${@:2}" >/dev/null 2>&1 || needed+=("$1"); }

install_needed() {
  ((${#needed[@]})) || return 0
  has apt-get || fail "install what Debian calls ${needed[*]}, then run this again"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet --option DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then
    has sudo || fail "ask an administrator to run: apt-get install ${needed[*]}"
    apt=(sudo "${apt[@]}")
  fi
  say "Installing ${needed[*]}"
  "${apt[@]}" update >&2
  "${apt[@]}" install --yes --no-install-recommends "${needed[@]}" >&2
  needed=()
}

is_release() { grep -qsE "^($1)$" /etc/os-release; }

# Whether the first number that a command prints is the version $1 or a later one.
is_at_least() {
  local found
  found=$("${@:2}" 2>&1) && [[ $found =~ [0-9]+\.[0-9]+ ]] &&
    printf '%s\n' "$1" "${BASH_REMATCH[0]}" | sort --version-sort --check=quiet
}

# bindgen needs libclang, which has no command of its own to look for.
has_libclang() { if has dpkg; then compgen -G '/usr/lib/llvm-*/lib/clang/*/include/stddef.h'; else has clang; fi; }

conda_client() { command -v micromamba || command -v mamba || command -v conda; }

# Installs conda-forge packages into a folder of their own, once.
conda_install() {
  local folder=$1 client
  [[ -e $folder/conda-meta/complete ]] && return
  client=$(conda_client) || fail "${*:2} come from conda-forge: install micromamba, then run this again"
  say "Fetching ${*:2} from conda-forge"
  rm -rf "$folder"
  "$client" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "${@:2}" >&2 &&
    touch "$folder/conda-meta/complete"
}

setup_rust() {
  local version
  version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
  is_at_least "$version" cargo --version && return
  say "Installing Rust $version with rustup"
  if ! has rustup; then
    need curl has curl
    install_needed
    curl --proto '=https' --silent --show-error --fail https://sh.rustup.rs |
      sh -s -- -y --no-modify-path --default-toolchain none >&2
  fi
  export RUSTUP_TOOLCHAIN=$version
  rustup toolchain install "$version" --profile minimal --component clippy,rustfmt --no-self-update >&2
  PATH=$(dirname "$(rustup which cargo)"):$PATH
}

static_rocksdb=$cache/rocksdb-$rocksdb_version-static

# Left alone, Cargo would compile RocksDB once each for tests, lints and the release. This keeps one library for all.
setup_rocksdb() {
  [[ -n ${ROCKSDB_LIB_DIR:-} ]] && return
  local prebuilt=$cache/rocksdb-$rocksdb_version
  if [[ -e $prebuilt/conda-meta/complete ]] || { [[ ! -e $static_rocksdb/librocksdb.a ]] && conda_client >/dev/null; }; then
    conda_install "$prebuilt" "rocksdb=$rocksdb_version" && export ROCKSDB_LIB_DIR=$prebuilt/lib && return
  fi
  [[ -e $static_rocksdb/librocksdb.a ]] || say "With micromamba, mamba or conda on the PATH, RocksDB is fetched prebuilt."
  setup_static_rocksdb
}

# A library that is linked into the binary.
setup_static_rocksdb() {
  if [[ ! -e $static_rocksdb/librocksdb.a ]]; then
    say "Building RocksDB from source: about 20 minutes on two cores, this once."
    env --unset ROCKSDB_LIB_DIR \
      cargo build --release --locked --package librocksdb-sys --target-dir "$static_rocksdb/target"
    mv "$static_rocksdb"/target/release/build/librocksdb-sys-*/out/librocksdb.a "$static_rocksdb"
    rm -rf "$static_rocksdb/target"
  fi
  export ROCKSDB_LIB_DIR=$static_rocksdb ROCKSDB_STATIC=1
}

setup_compilers() {
  need g++ has c++
  need make has make
  need pkg-config has pkg-config
  need libssl-dev pkg-config --exists openssl
  # librdkafka leaves OIDC out unless it finds this, though the libcurl that is linked is Cargo's own.
  need libcurl4-openssl-dev pkg-config --exists libcurl
  need zlib1g-dev pkg-config --exists zlib
  need libclang-dev has_libclang
  need ca-certificates test ! -e /etc/debian_version -o -e /etc/ssl/certs/ca-certificates.crt
  install_needed
  setup_rust
}

# After this, `cargo build` works.
setup_build() {
  setup_compilers
  setup_rocksdb
}

# Queues what runs Kafka and Redis. These releases have no default Java new enough for Kafka.
need_services() {
  local jdk=default-jdk-headless
  is_release 'VERSION_CODENAME=(bullseye|focal|jammy)' && jdk=openjdk-17-jdk-headless
  need "$jdk" is_at_least 17 javac --version
  need maven has mvn
  need redis-server has redis-server
}

# Puts the Python packages of a requirements file on the PATH, in an environment of their own.
setup_python() {
  local checksum
  read -r checksum _ < <(cksum "$1")
  local environment=$cache/python-$checksum
  if [[ ! -e $environment/complete ]]; then
    need python3-venv python3 -c 'import ensurepip'
    install_needed
    say "Installing $1"
    python3 -m venv --clear "$environment"
    "$environment/bin/pip" install --quiet --disable-pip-version-check --requirement "$1" >&2
    touch "$environment/complete"
  fi
  PATH=$environment/bin:$PATH
}

# After this, `cargo test` works.
setup_tests() {
  need_services
  need openssl has openssl
  if is_release ID=ubuntu; then
    need chromium-chromedriver has chromedriver
  else
    need chromium has chromium
    need chromium-driver has chromedriver
  fi
  setup_build
  setup_python tests/support/requirements.txt
  for pom in tests/support/jars/*.xml; do scripts/classpath "$pom" >/dev/null; done
}

setup_chart_tools() {
  conda_install "$cache/kubernetes-1.34" kubernetes-helm=4 kubernetes-server=1.34 kubernetes-client=1.34 etcd
  PATH=$cache/kubernetes-1.34/bin:$PATH
}
