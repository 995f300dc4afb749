#!/usr/bin/env bash
# Several hosts on one store: on a local directory, across networks and on CephFS. scripts/check-hosts does more.
# scripts/suites/cluster.sh [MODULE[.CLASS]...]
set -euo pipefail
# shellcheck source=scripts/lib.sh
source scripts/lib.sh

[[ ${SHUNT:-} ]] || cargo build --quiet --package shuntfs
cd tests/cluster
# Most of the time goes in waiting, so several run at once. Those on CephFS share one cluster.
(($#)) || set -- 'test_ordinary.Ceph test_visibility.Ceph.test_appenders_on_both_hosts_add_up' 'test_model.Networks test_checker test_keeper test_calls.Local' \
    'test_model.Pauses test_launchers.Local' 'test_sync test_faults.Local test_ordinary.Local test_visibility.Local'
# shellcheck disable=SC2016 # the inner shell expands them
printf '%s\n' "$@" | xargs --max-procs=4 --max-lines=1 \
    sh -c 'said=$(python3 -B -m unittest "$@" 2>&1); status=$?; echo "$said"; exit $status' -
