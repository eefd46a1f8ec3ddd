#!/usr/bin/env bash
# `make image-check`: builds the CPU image with buildah, and trains in it. It needs root.
#   PYTHON_IMAGE   the base image; if not given, one is made with debootstrap
#   ISOLATION      buildah's: oci, or chroot where no container can start
#   BUILD_FLAGS    more flags for each step that installs, such as a package mirror's certificate
#   TORCH_CPU_INDEX   where the CPU build of torch is; if empty, wherever pip looks
set -euo pipefail
cd "$(dirname "$0")/.."
export BUILDAH_ISOLATION=${ISOLATION:-oci}
read -ra build_flags <<<"${BUILD_FLAGS:-}"
work=$(mktemp -d)
containers=()
trap 'buildah rm "${containers[@]}" >/dev/null 2>&1; rm -rf "$work"' EXIT

step() { printf '\n== %s\n' "$*"; }
open() {
    container=$(buildah from --pull-never "$1")
    containers+=("$container")
}

base=${PYTHON_IMAGE:-localhost/algoperf-python}
if [[ -z ${PYTHON_IMAGE:-} ]] && ! buildah inspect --type=image "$base" >/dev/null 2>&1; then
    step "A base image, from debootstrap"
    debootstrap --variant=minbase bookworm "$work/root" >/dev/null
    open scratch
    buildah add --quiet "$container" "$work/root" /
    buildah run --network=host "${build_flags[@]}" "$container" sh -ec '
        apt-get update -qq && apt-get install -qq --no-install-recommends python3-venv python3-dev
        python3 -m venv /opt/venv && /opt/venv/bin/pip install --quiet --upgrade pip' >/dev/null
    buildah config --env PATH=/opt/venv/bin:/usr/sbin:/usr/bin "$container"
    buildah commit --quiet "$container" "$base"
fi

step "The CPU image"
buildah build --layers --network=host --file=docker/Dockerfile --target=cpu --tag=algoperf:cpu \
    --build-arg="PYTHON_IMAGE=$base" ${TORCH_CPU_INDEX+--build-arg="TORCH_CPU_INDEX=$TORCH_CPU_INDEX"} \
    "${build_flags[@]}" . >"$work/build.log" 2>&1 || { tail -n 40 "$work/build.log"; exit 1; }
buildah images algoperf:cpu

open_image() {
    open localhost/algoperf:cpu
    # buildah 1.28 sometimes mounts an image's empty volumes over those that it is given.
    buildah config --volume=/data- --volume=/submissions- --volume=/experiments- "$container"
}

# A user of whom the image knows nothing, as with `docker run --user`.
user=4321
install --directory --owner=$user "$work"/{data,submissions,runs}
cp -r "${DATA:-.cache/data}"/algoperf_data "$work/data/"
chown -R $user "$work/data"
cp submissions/nadamw/submission_pytorch.py "$work/submissions/mine_pytorch.py"
cp submissions/nadamw/submission_jax.py "$work/submissions/mine_jax.py"

# `buildah run` ignores the image's entry point, so it is named here. The first argument is where
# the results are mounted.
enter() {
    buildah run --user=$user:$user --volume="$work/data:/data" --volume="$work/runs:$1" \
        --volume="$work/submissions:/submissions" --env=GLOO_SOCKET_IFNAME=lo \
        "$container" tini -s -- algoperf-entrypoint "${@:2}"
}

stop_and_resume() {
    local framework=$1 mount=$2 status=0
    local flags=(-f "$framework" -w mnist -s "mine_$framework.py" --scale=mini --nproc=2)
    flags+=(--tuning_ruleset=self --rng_seed=0 --config=validation_target_value=1)
    flags+=(--config=step_hint=400 --config=eval_period_steps=200)
    local stopped=$work/runs/stopped/mnist_$framework/trial_1
    open_image

    step "$framework on two ranks, with results in $mount: uninterrupted"
    enter "$mount" "${flags[@]}" -e whole

    step "The same, stopped with SIGTERM"
    enter "$mount" "${flags[@]}" -e stopped &
    local job=$!
    until [[ -e $stopped/checkpoint_1 ]]; do kill -0 $job; sleep 0.05; done
    kill -TERM "$(descendant $job tini)"
    wait $job || status=$?
    echo "Exit status $status"
    [[ $status == 143 && ! -e $stopped/result.json ]]

    step "Resumed"
    enter "$mount" "${flags[@]}" -e stopped --resume_last_run
    [[ $(stat --format=%u "$stopped/result.json") == "$user" ]]
    # Arrays are named by their content.
    diff <(arrays "$stopped") <(arrays "${stopped/stopped/whole}")
    echo "It ends with the same $(arrays "$stopped" | wc -l) arrays as the uninterrupted trial."
}

arrays() { python3 -m zipfile --list "$1/checkpoint_600" | grep -o '^[0-9a-f]*\.npy' | sort; }

descendant() {
    local child
    for child in $(pgrep --parent "$1"); do
        if [[ $(<"/proc/$child/comm") == "$2" ]]; then echo "$child"; else descendant "$child" "$2"; fi
    done
}

stop_and_resume pytorch /experiment_runs
stop_and_resume jax /experiments

step "torch.compile"
enter /experiments -f pytorch -w mnist --scale=smoke --torch_compile -e compiled

open "$base"
for image in cuda-pytorch cuda-jax; do
    for cuda in 12 13; do
        step "The packages of $image for CUDA $cuda, resolved by pip"
        buildah run --network=host "${build_flags[@]}" --env=CUDA=$cuda --env=PIP_DRY_RUN=1 \
            --volume="$PWD:/source:ro" "$container" bash -ec "
                cp /source/{setup.cfg,constraints.txt,docker/install.sh} /tmp
                /tmp/install.sh dependencies $image" | grep '^Would install' | tr ' ' '\n' \
            | grep -E '^(torch-|jax|nvidia)' >"$work/packages"
        paste -sd ' ' "$work/packages"
        # The two versions' wheels of cuDNN and NCCL write the same files.
        [[ $(grep -cE "^nvidia.(cudnn|nccl).cu$cuda" "$work/packages") == 2 ]]
        if grep -E "cu(da)?$((25 - cuda))" "$work/packages"; then exit 1; fi
        [[ $(grep -cE '^(torch|jax)-[0-9]' "$work/packages") == 1 ]]
    done
done
step "Passed, with $BUILDAH_ISOLATION isolation"
