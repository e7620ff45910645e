# Sourced by the other scripts: finds what the project needs, and installs what is missing.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build
venv=$build/venv

# The tests start hundreds of Python processes, which must not each compile what they import.
unset PYTHONDONTWRITEBYTECODE

build_packages=(
  cmake ninja-build ccache g++ clang-22 lld-22
  llvm-22-dev llvm-22-tools libmlir-22-dev mlir-22-tools liblld-22-dev
  libprotobuf-dev protobuf-compiler libcli11-dev libzip-dev libxxhash-dev
  libprotozero-dev nlohmann-json3-dev zlib1g-dev libzstd-dev pkg-config libopenmpi-dev
)
lint_packages=(clang-format-22 clang-tidy-22 git)
example_packages=(dataset-fashion-mnist)
cross_packages=(bubblewrap qemu-user libstdc++-12-dev-arm64-cross)
opencv_packages=(libgl1 libglib2.0-0)
sanitizer_packages=(libclang-rt-22-dev)
test_packages=(graphviz make openmpi-bin)

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

is_debian_12() {
  [[ -r /etc/os-release ]] && (. /etc/os-release && [[ $ID == debian && ${VERSION_ID:-} == 12 ]])
}

# Installs those of the named Debian packages that are missing.
require_packages() {
  if ! is_debian_12; then
    [[ -n ${DROPFORGE_SYSTEM_READY:-} ]] && return
    fail "Packages are installed automatically only on Debian 12. Install the equivalents of" \
      "  $*" "then run this again with DROPFORGE_SYSTEM_READY=1."
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "Run this as root, then try again:" \
      "  apt-get update && apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Makes the virtual environment, or remakes it if python3 is now another interpreter. Debian ships
# venv and the headers apart from the interpreter; other Pythons include them.
require_python() {
  python3 - 2>/dev/null <<'PYTHON' || require_packages python3 python3-venv python3-dev
import ensurepip, pathlib, sysconfig
assert (pathlib.Path(sysconfig.get_path("include")) / "Python.h").exists()
PYTHON
  local interpreter
  interpreter=$(python3 -c 'import sys; print(sys.base_prefix, sys.version)')
  if [[ $(cat "$venv/interpreter" 2>/dev/null) != "$interpreter" ]]; then
    rm -f "$build/CMakeCache.txt"
    python3 -m venv --clear "$venv"
    echo "$interpreter" >"$venv/interpreter"
  fi
}

# Installs each requirements file into the virtual environment, which keeps a copy of the file to
# show that it is done. Python compiles only the modules that are imported, so pip need not.
require_python_packages() {
  local file
  for file in "$@"; do
    cmp -s "$root/$file" "$venv/$file" && continue
    echo "Installing the Python packages of $file"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile -r "$root/$file"
    cp "$root/$file" "$venv/$file"
  done
}

# Makes the virtual environment for requirements-libraries.txt. It sees the main one's packages,
# behind its own, so that PyTorch is installed only once.
require_libraries() {
  require_packages "${opencv_packages[@]}"
  local main=$venv venv=$build/libraries
  local print_folder='import sysconfig; print(sysconfig.get_path("purelib"))'
  if ! cmp -s "$main/interpreter" "$venv/interpreter"; then
    python3 -m venv --clear "$venv"
    "$main/bin/python" -c "$print_folder" >"$("$venv/bin/python" -c "$print_folder")/main.pth"
    cp "$main/interpreter" "$venv/interpreter"
  fi
  require_python_packages requirements-libraries.txt
}

# Installs all that a build needs. apt and pip work at the same time.
require_build_tools() {
  require_python
  require_python_packages requirements.txt &
  local pip=$!
  require_packages "${build_packages[@]}"
  wait $pip
}

# Configures a build folder. Further arguments go to CMake.
configure() {
  CC=${CC:-clang-22} CXX=${CXX:-clang++-22} cmake -S "$root" -G Ninja --log-level=WARNING \
    -DPython_EXECUTABLE="$venv/bin/python" -B "$@"
}

# build_sanitized address|thread [targets]: builds into the folder of that name in build/.
build_sanitized() {
  require_packages "${sanitizer_packages[@]}"
  if [[ $1 == address ]]; then
    configure "$build/address" -DDROPFORGE_SANITIZE=address,undefined \
      -DCMAKE_CXX_FLAGS=-fsanitize=fuzzer-no-link
  else
    configure "$build/thread" -DDROPFORGE_SANITIZE=thread
  fi
  local targets=("${@:2}")
  cmake --build "$build/$1" --target "${targets[@]:-all}"
  # User poisoning is off, since LLVM's inline allocators poison memory that its library, which is
  # not instrumented, never unpoisons.
  export ASAN_OPTIONS=allow_user_poisoning=0:allocator_may_return_null=1:detect_container_overflow=0
  export TSAN_OPTIONS=halt_on_error=1:die_after_fork=0:allocator_may_return_null=1:ignore_noninstrumented_modules=1
  export UBSAN_OPTIONS=print_stacktrace=1 ASAN_SYMBOLIZER_PATH=/usr/lib/llvm-22/bin/llvm-symbolizer
}
