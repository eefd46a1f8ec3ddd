#!/usr/bin/env bash
# The images' install steps. They work in any Python environment.
#   install.sh dependencies cpu|cuda-pytorch|cuda-jax    with setup.cfg and constraints.txt beside it
#                                                        CUDA=12 (the default) or 13 picks the build
#   install.sh package FOLDER                            which holds the wheel and entrypoint.sh
set -euo pipefail
here=$(dirname "$0")
cuda=${CUDA:-12}

pinned() { pip install --constraint "$here/constraints.txt" "$@"; }

# Those of the package and of every extra but the named ones.
requirements() {
    python - "$here/setup.cfg" "$@" <<'PYTHON'
import configparser, sys
config = configparser.ConfigParser()
config.read(sys.argv[1])
extras = config["options.extras_require"]
print(config["options"]["install_requires"])
print(*(extras[name] for name in extras if name not in sys.argv[2:]), sep="\n")
PYTHON
}

case "$1 $2" in
    "dependencies cpu")
        # PyPI's build would bring gigabytes of CUDA.
        index=${TORCH_CPU_INDEX-https://download.pytorch.org/whl/cpu}
        pinned --no-deps ${index:+--index-url "$index"} torch
        pinned --requirement <(requirements all dev tensorflow) ;;
    "dependencies cuda-pytorch")
        if [[ $cuda == 12 ]]; then
            # PyPI's later releases are built for CUDA 13. This is the one that rules v1.0 ran with.
            pip install --constraint <(grep -v '^torch==' "$here/constraints.txt") \
                --requirement <(requirements all dev tensorflow jax) 'torch~=2.9.0'
        else
            pinned --requirement <(requirements all dev tensorflow jax)
        fi ;;
    "dependencies cuda-jax")
        pinned --requirement <(requirements all dev tensorflow pytorch) "jax[cuda$cuda]" ;;
    "package "*)
        pip install --no-deps "$2"/*.whl
        install "$2/entrypoint.sh" "$(dirname "$(command -v algoperf)")/algoperf-entrypoint" ;;
    *)
        echo "Unknown step: $*" >&2
        exit 2 ;;
esac
