#!/usr/bin/env bash
# Sets up, builds and runs Bitfold on Debian or Ubuntu. Run it with no arguments for the commands.
set -euo pipefail
readonly CALLER=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")"
export ORT_DISABLE_TELEMETRY=1

readonly BUILD_PACKAGES=(g++ cmake ninja-build ccache pkg-config libfmt-dev libprotozero-dev libcli11-dev
  nlohmann-json3-dev libzip-dev zlib1g-dev libjpeg-dev libpng-dev libcsv-dev libpcre2-dev
  libutf8proc-dev libgtest-dev libgmock-dev)
readonly MPI_PACKAGES=(libopenmpi-dev openmpi-bin)

usage() {
  cat <<'END'
usage: ./x COMMAND [ARGUMENTS]

  build      build build/release/bitfold
  demo       quantize, verify and time the model in examples/fashion_mnist
  test       build and run the tests
  lint       check formatting, clang-tidy, ruff and mypy
  sanitize   run the tests under ASan and UBSan
  fuzz       [SECONDS [onnx|npy|idx]...]: fuzz each parser, by default for 60 seconds
  bench      time Bitfold beside its peers (./x bench --help)
  reproduce  CIFAR_DIR MODEL: the accuracy of each method, with and without training

Missing Debian packages are installed, as root or through sudo.
END
}

need_packages() {
  local missing=() package as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}" >&2
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# need_venv FOLDER REQUIREMENTS...
need_venv() {
  local folder=$1 file options=()
  shift
  cat "$@" | cmp -s - "$folder/installed.txt" && return 0
  need_packages python3 python3-venv
  python3 -m venv --clear "$folder"
  for file in "$@"; do options+=(-r "$file"); done
  "$folder/bin/pip" install --quiet "${options[@]}"
  cat "$@" >"$folder/installed.txt"
}

configure() {
  need_packages "${BUILD_PACKAGES[@]}"
  [[ -f build/$1/build.ninja ]] || cmake --preset "$1" --log-level=WARNING
}

# CMake has to look again, since an earlier build may have found no MPI.
configure_with_mpi() {
  need_packages "${BUILD_PACKAGES[@]}" "${MPI_PACKAGES[@]}"
  cmake --preset "$1" --log-level=WARNING >/dev/null
}

# build PRESET [TARGET]
build() {
  configure "$1"
  cmake --build --preset "$1" --parallel "$(nproc)" --target "${2:-all}"
}

run_tests() {
  configure_with_mpi "$1"
  build "$1"
  ctest --preset "$1" --parallel "$(nproc)"
  need_venv .cache/test tests/e2e/requirements.txt
  BITFOLD=$PWD/build/$1/bitfold .cache/test/bin/pytest -q -rs -p no:cacheprovider \
    -n "$(nproc)" tests/e2e "${@:2}"
}

demo() {
  local example=examples/fashion_mnist quantized=build/fashion_mnist.int8.onnx
  build release bitfold
  set -x
  build/release/bitfold quantize $example/model.onnx --data $example/data --eval $example/data \
    -o $quantized
  build/release/bitfold bench $quantized
}

# run_benchmark MODULE [ARGUMENTS]. Only the tables go to stdout.
run_benchmark() {
  build release bitfold >&2
  need_venv .cache/bench/venv bench/requirements.txt >&2
  PYTHONPATH=$PWD env -C "$CALLER" "$PWD/.cache/bench/venv/bin/python" -P -m "$@"
}

# fuzz [SECONDS [PARSER...]]. The corpus and what fails are kept in build/fuzz.
fuzz() {
  local seconds=${1:-60} parsers=("${@:2}") parser
  ((${#parsers[@]})) || parsers=(npy idx onnx)
  need_packages clang-14 libclang-rt-14-dev llvm-14
  need_venv .cache/test tests/e2e/requirements.txt
  [[ -d build/fuzz/corpus ]] || .cache/test/bin/python tests/fuzz/seeds.py build/fuzz/corpus
  for parser in "${parsers[@]}"; do
    build fuzz "fuzz_$parser"
    "build/fuzz/fuzz_$parser" -max_total_time="$seconds" -timeout=60 -rss_limit_mb=4096 \
      -artifact_prefix="build/fuzz/$parser-" "build/fuzz/corpus/$parser"
  done
}

lint() {
  need_packages clang-format-14 clang-tidy-14
  need_venv .cache/lint tests/e2e/requirements.txt .ci/requirements.txt
  find src cli tests \( -name '*.h' -o -name '*.cpp' \) -print0 |
    xargs -0 clang-format-14 --dry-run --Werror
  .cache/lint/bin/ruff check --no-cache .
  .cache/lint/bin/ruff format --no-cache --check .
  .cache/lint/bin/mypy --cache-dir .cache/mypy bench examples
  configure_with_mpi sanitize
  run-clang-tidy-14 -quiet -j "$(nproc)" -p build/sanitize
}

case ${1:-} in
  build) build release bitfold ;;
  demo) demo ;;
  test) run_tests release "${@:2}" ;;
  lint) lint ;;
  sanitize) run_tests sanitize "${@:2}" ;;
  fuzz) fuzz "${@:2}" ;;
  bench) run_benchmark bench "${@:2}" ;;
  reproduce) run_benchmark bench.reproduce "${@:2}" ;;
  "" | -h | --help) usage ;;
  *)
    usage >&2
    exit 2
    ;;
esac
