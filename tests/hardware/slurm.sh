#!/usr/bin/env bash
# Runs a command beside a private one-node Slurm on loopback, which ends with it.
# It needs root, and Debian's slurm-wlm and munge.
set -euo pipefail
home=$(mktemp -d)
chmod 755 "$home"
daemons=()
trap 'kill "${daemons[@]}" 2>/dev/null; wait; rm -rf "$home"' EXIT

export SLURM_CONF=$home/slurm.conf
cat > "$SLURM_CONF" <<CONF
ClusterName=algoperf
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES State=UP
CONF

mungekey --create --keyfile="$home/munge.key"
munged --foreground --force --socket="$home/munge.socket" --key-file="$home/munge.key" \
    --pid-file="$home/munge.pid" --seed-file="$home/munge.seed" &> "$home/munged.log" &
daemons+=($!)
sleep 1
slurmctld -D &> "$home/slurmctld.log" &
daemons+=($!)
slurmd -D &> "$home/slurmd.log" &
daemons+=($!)

for _ in $(seq 60); do
    if [[ $(sinfo --noheader --format=%T 2>/dev/null) == idle ]]; then
        "$@"
        exit
    fi
    sleep 1
done
echo "Slurm did not start:" >&2
tail "$home"/*.log >&2
exit 1
