#!/bin/sh
# Open a plan, change a file in it and apply it, with nothing but redis-cli and the shell's own tools.
#
#     sh producer.sh REDIS_URL RESOURCE
#
# REDIS_URL is `redis_url` of `planyard status --json`. RESOURCE is a folder or repository that the config names.
set -eu
url=$1 resource=$2 plan="producer-$(date +%s)-$$"

redis() {
    case $url in
    unix://*) redis-cli -e --raw -s "${url#unix://}" "$@" ;;
    *) redis-cli -e --raw -u "$url" "$@" ;;
    esac
}

# request ID TYPE DATA OUTCOME: prints the outcome, and fails if it is of another type.
request() {
    last=$(redis XREVRANGE planyard:events + - COUNT 1 | sed -n 1p)
    redis XADD planyard:requests '*' event "{\"id\":\"$1\",\"type\":\"$2\",\"subject\":\"$plan\",\"data\":$3}" >/dev/null
    while :; do
        # Four lines: the stream, the entry's id, the field, the event.
        entry=$(redis XREAD COUNT 1 BLOCK 0 STREAMS planyard:events "${last:-0}") || exit
        last=$(printf '%s\n' "$entry" | sed -n 2p)
        event=$(printf '%s\n' "$entry" | sed -n 4p)
        case $event in *"\"causationid\":\"$1\""*) break ;; esac
    done
    case $event in
    *"\"type\":\"$4\""*) printf '%s\n' "$event" ;;
    *) printf '%s\n' "$event" >&2 && exit 1 ;;
    esac
}

opened=$(request "$plan-open" PLAN_OPEN_REQUESTED "{\"resources\":[\"$resource\"]}" PLAN_OPENED)
sandbox=$(printf '%s\n' "$opened" | sed -n "s/.*\"$resource\":{[^}]*\"path\":\"\([^\"]*\)\".*/\1/p")

echo "Hello from $plan" >"${sandbox:?the resource has no folder}/hello.txt"

request "$plan-apply" PLAN_APPLY_REQUESTED '{"message":"Say hello"}' PLAN_APPLIED
