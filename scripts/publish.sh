#!/usr/bin/env bash
# Pushes the images in target/images to a registry, and packs a chart whose defaults name them.
#
#   scripts/publish.sh REGISTRY [TAG]     as in registry.example.com/team; the default tag is the chart's version
#
# It prints the chart's path. skopeo does the pushing, with the logins of `skopeo login` or `docker login`.
# SKOPEO  The command to push with, if it is not `skopeo copy`.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
PATH=$PWD/.tools/bin:$PATH

fail() {
  echo "scripts/publish.sh: $1" >&2
  exit 1
}

version=$(sed -n 's/^version: //p' charts/rljob/Chart.yaml)
registry=${1:-} tag=${2:-$version}
registry=${registry%/}
[[ $registry =~ ^[a-z0-9][-a-z0-9._:/]*$ ]] || fail "name a registry in lower case, as in registry.example.com/team"
[[ $tag =~ ^[[:alnum:]_][-[:alnum:]._]*$ ]] || fail "$tag is not a tag; use letters, digits, '.', '_' and '-'"
read -ra push <<<"${SKOPEO:-skopeo copy}"
for program in "${push[0]}" helm; do type -P "$program" >/dev/null || fail "$program is not installed"; done

for image in "operator:$tag" "trainer:$tag" "trainer:$tag-cuda"; do
  archive=target/images/${image%:*}.tar
  [[ $image != *:$tag-cuda ]] || archive=target/images/trainer-cuda.tar
  if [[ -f $archive ]]; then
    "${push[@]}" "docker-archive:$archive" "docker://$registry/rljob-$image" >&2
  elif [[ $archive == *-cuda.tar ]]; then
    echo "There is no CUDA image, which jobs with GPUs need. images/build.sh trainer-cuda makes it." >&2
  else
    fail "$archive is missing; run images/build.sh"
  fi
done

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cp -r charts/rljob "$scratch"
sed -i -e "s|localhost/rljob-|$registry/rljob-|" -e "s|: dev\(-cuda\)\?\$|: \"$tag\1\"|" \
  -e 's| The defaults here and below .*||' "$scratch/rljob/values.yaml"
helm package "$scratch/rljob" --destination target/dist >&2
echo "target/dist/rljob-$version.tgz"
