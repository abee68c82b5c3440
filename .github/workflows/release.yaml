# A tag such as v0.1.0 publishes the images, the chart and the wheel. docs/contributing.md lists the settings.
name: release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  build:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check the tag and the settings
        run: |
          if [[ -z $REGISTRY ]]; then
            echo "::error::Set the repository variable REGISTRY, as in registry.example.com/team"
            exit 1
          fi
          version=${GITHUB_REF_NAME#v}
          if ! grep -qxF "version: $version" charts/rljob/Chart.yaml || ! grep -qxF "version = \"$version\"" Cargo.toml; then
            echo "::error::The tag $GITHUB_REF_NAME is not the version in Cargo.toml and charts/rljob/Chart.yaml"
            exit 1
          fi
      - name: Make room for the CUDA image
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc /opt/hostedtoolcache/CodeQL
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: azure/setup-helm@v4
      - name: Install Rust
        run: rustup default 1.95
      # The wheel needs a C library as new as the one that it is built with, so it is built on an older system.
      - name: Build the wheel, and train with it
        run: |
          docker run --rm --interactive --volume "$PWD:$PWD" --workdir "$PWD" \
            --volume "$HOME/.cargo:/cargo" --env CARGO_HOME=/cargo \
            --volume "$HOME/.rustup:/rustup" --env RUSTUP_HOME=/rustup ubuntu:22.04 bash -e <<'END'
          apt-get update -qq </dev/null
          apt-get install -qq --yes --no-install-recommends ca-certificates make python3-dev </dev/null
          PATH=$CARGO_HOME/bin:$PATH make install </dev/null
          .venv/bin/rljob run examples/cartpole.yaml
          END
          sudo chown --recursive "$USER" .
      - name: Build the images
        run: BUILDER=docker images/build.sh operator trainer trainer-cuda
      - name: Publish the images and the chart
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          skopeo login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          chart=$(scripts/publish.sh "$REGISTRY")
          helm push "$chart" "oci://$REGISTRY/charts"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist

  release:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - name: Attach the wheel and the chart
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --generate-notes --verify-tag

  index:
    needs: build
    if: vars.PUBLISH_WHEEL == 'true'
    runs-on: ubuntu-latest
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: rm dist/*.tgz
      - uses: pypa/gh-action-pypi-publish@release/v1
