#!/bin/sh
# Drains a worker whose files would leave with its pod. Kubernetes does not tell a pod why it is
# deleted, so this asks how many workers are wanted. Arguments: the path of the StatefulSet's scale
# in the API, `always` or `auto`, and the most seconds to take.
set -u
scale=$1 when=$2 deadline=$(($(date +%s) + $3))
account=/var/run/secrets/kubernetes.io/serviceaccount

# Prints the number, `gone`, or nothing if the API server does not say.
wanted() {
    echo "Authorization: Bearer $(cat $account/token)" |
        curl --silent --show-error --max-time 10 --noproxy '*' --cacert $account/ca.crt \
            --header @- "https://kubernetes.default.svc$scale" |
        jq --raw-output 'if .kind == "Scale" then .spec.replicas // 0
            elif .code == 401 or .code == 403 or .code == 404 then "gone" else empty end'
}

# A drain that is under way already is not this hook's to cancel.
was_draining=$(croupier drain --ask --json | jq .decommissioning)

while [ "$(date +%s)" -lt "$deadline" ]; do
    replicas=$(wanted)
    case $replicas in
    gone)
        # Without its masters, no file would ever expire.
        echo "not draining: the release is uninstalled, or this pod may not read $scale" >&2
        exit 1
        ;;
    # A needless drain only costs time.
    "") ;;
    *) [ "$when" = auto ] && [ "${POD_NAME##*-}" -lt "$replicas" ] && exit 0 ;;
    esac
    [ "$was_draining" = true ] || touch "$STATE_DIRECTORY/drained-by-hook"
    croupier drain --wait --timeout 10 && exit 0
    sleep 1
done
echo "applications still have files here after $3 s" >&2
exit 1
