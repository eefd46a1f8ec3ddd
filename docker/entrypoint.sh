#!/usr/bin/env bash
# Runs `algoperf COMMAND ...` on the image's volumes; with no command, `algoperf run`.
set -euo pipefail
data=${ALGOPERF_DATA:-/data}
# MLCommons' image writes to /experiment_runs. Ours has that folder only if it is mounted.
if [[ -d /experiment_runs ]]; then usual=/experiment_runs; else usual=/experiments; fi
experiments=${ALGOPERF_EXPERIMENTS:-$usual}

# With `docker run --user`, the user has no name or home, and the compilers' caches need both.
export USER=${USER:-algoperf}
if [[ ! -w ${HOME:-} ]]; then
    HOME=$(mktemp -d)
    export HOME
fi

command=run
if [[ $# -gt 0 && $1 != -* ]]; then
    command=$1
    shift
fi

flags=()
chooses_devices=${LOCAL_RANK+yes}${SLURM_STEP_NUM_TASKS+yes}
while [[ $# -gt 0 ]]; do
    flag=$1
    shift
    case $flag in
        -f) name=framework ;;
        -w) name=workload ;;
        -s) name=submission_path ;;
        -t) name=tuning_search_space ;;
        -d) name=data_dir ;;
        -e) name=experiment_name ;;
        -m) name=max_global_steps ;;
        -o) name=overwrite ;;
        -c) name=save_checkpoints ;;
        *)
            [[ $flag =~ ^--(engine|nproc|num_gpus|gpu_ids|flagfile)(=|$) ]] && chooses_devices=yes
            flags+=("$flag")
            continue ;;
    esac
    if [[ $flag == -[oc] && ( $# -eq 0 || $1 == -* ) ]]; then
        value=true
    elif [[ $# -eq 0 ]]; then
        echo "Error: $flag needs a value." >&2
        exit 2
    else
        value=$1
        shift
    fi
    if [[ $flag == -d ]]; then
        # The benchmark's own set-up makes a folder a data set; `algoperf data prepare` needs none.
        if [[ -d $data/$value ]]; then value=$data/$value; else value=$data; fi
    fi
    flags+=("--$name=$value")
done

# These come first, so that the user's flags win.
defaults=()
[[ $command =~ ^(run|compare|data)$ ]] && defaults+=("--data_dir=$data")
[[ $command =~ ^(run|compare)$ ]] && defaults+=("--experiment_dir=$experiments")
if [[ $command == run && -z $chooses_devices ]]; then
    gpus=$(nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU' || true)
    [[ $gpus -gt 1 ]] && defaults+=(--engine=ddp)
fi

# The odd expansions are for empty arrays in the bash of macOS.
exec algoperf "$command" ${defaults[@]+"${defaults[@]}"} ${flags[@]+"${flags[@]}"}
