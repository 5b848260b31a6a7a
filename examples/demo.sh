#!/bin/sh
# Feed, query and replay a generated stream, in a folder that is removed afterwards.
set -eu
examples=$(cd "$(dirname "$0")" && pwd)
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cd "$folder"
export STREAMLEARN_DB=demo.db

show() {
  printf '\n$ %s\n' "$1"
  eval "$1"
}

python "$examples/clicks.py" 100000 > visits.jsonl
show 'head -n 2 visits.jsonl'
show 'streamlearn create clicks beta clicked --by button --stream visits'
show 'streamlearn feed visits visits.jsonl'
show 'streamlearn posterior clicks'
show 'streamlearn posterior clicks --at 500  # what it knew then'
show 'streamlearn create stay regression "seconds ~ poly(price, 2) + C(button)" --stream visits  # learns the whole log'
show 'streamlearn predict stay price=30 button=green'
show 'streamlearn feed visits visits.jsonl  # the same file counts once'
show 'streamlearn replay visits'
