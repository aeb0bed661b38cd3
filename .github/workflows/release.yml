# Needs the repository variable REGISTRY, as HOST/NAMESPACE, and the secrets REGISTRY_USERNAME and
# REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

defaults:
  run:
    # Naming the shell turns pipefail on.
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check the settings
        env:
          HAS_CREDENTIALS: ${{ secrets.REGISTRY_USERNAME != '' && secrets.REGISTRY_PASSWORD != '' }}
        run: |
          if [[ ! $REGISTRY =~ ^[a-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)+$ ]]; then
            echo "::error::Set the repository variable REGISTRY to HOST/NAMESPACE, in lower case. The images and the chart go there."
            exit 1
          fi
          if [[ $HAS_CREDENTIALS != true ]]; then
            echo "::error::Set the secrets REGISTRY_USERNAME and REGISTRY_PASSWORD to an account that can push to $REGISTRY."
            exit 1
          fi
      - name: Check the tag against the versions
        run: |
          expect() {
            grep -qxF "$2" "$1" || { echo "::error file=$1::The tag $GITHUB_REF_NAME needs this line in $1: $2"; exit 1; }
          }
          version=${GITHUB_REF_NAME#v}
          expect Cargo.toml "version = \"$version\""
          expect charts/certwheel/Chart.yaml "version: $version"
          expect charts/certwheel/Chart.yaml "appVersion: $version"

  test:
    needs: check
    permissions:
      contents: read
    uses: ./.github/workflows/ci.yml

  build:
    needs: check
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the packages, and start the images
        run: |
          version=${GITHUB_REF_NAME#v}
          rustup toolchain install 1.95 --profile minimal
          RUSTUP_TOOLCHAIN=1.95 scripts/package -o .
          docker load -i "certwheel-$version-image.tar"
          docker load -i "certwheel-$version-consul-image.tar"
          docker tag "localhost/certwheel:$version" "certwheel:$ARCH"
          docker tag "localhost/certwheel:$version-consul" "certwheel:consul-$ARCH"
          docker run --rm "certwheel:$ARCH" --version
          docker run --rm --entrypoint /bin/sh "certwheel:consul-$ARCH" -c 'command -v consul-k8s-control-plane'
          docker save -o "$RUNNER_TEMP/images-$ARCH.tar" "certwheel:$ARCH" "certwheel:consul-$ARCH"
      - uses: actions/upload-artifact@v5
        with:
          name: images-${{ matrix.arch }}
          path: ${{ runner.temp }}/images-*.tar
          if-no-files-found: error
          retention-days: 7
      - uses: actions/upload-artifact@v5
        with:
          name: asset-${{ matrix.arch }}
          path: |
            certwheel-*.tar.gz
            certwheel_*.deb
          if-no-files-found: error
          retention-days: 7

  chart:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Package the chart, with the released image as its default
        run: |
          version=${GITHUB_REF_NAME#v}
          sed -i -e '/^  # No image is published/d' -e "s|^  repository: .*|  repository: $REGISTRY/certwheel|" \
            charts/certwheel/values.yaml
          cp LICENSE charts/certwheel/
          helm lint --strict charts/certwheel
          helm package charts/certwheel
          helm template "certwheel-$version.tgz" | grep -F "image: \"$REGISTRY/certwheel:$version\""
      - uses: actions/upload-artifact@v5
        with:
          name: asset-chart
          path: certwheel-*.tgz
          if-no-files-found: error
          retention-days: 7

  # The only job with the registry's credentials, so it runs none of the project's code.
  push:
    needs: [test, build, chart]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/download-artifact@v6
        with:
          merge-multiple: true
      - name: Log in
        env:
          REGISTRY_USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USERNAME" --password-stdin <<<"$REGISTRY_PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USERNAME" --password-stdin <<<"$REGISTRY_PASSWORD"
      - name: Push the images
        run: |
          image=$REGISTRY/certwheel:${GITHUB_REF_NAME#v}
          for arch in x86_64 aarch64; do
            docker load -i "images-$arch.tar"
            for tag in "$arch" "consul-$arch"; do
              docker tag "certwheel:$tag" "$image-$tag"
              docker push "$image-$tag"
            done
          done
          for both in "$image" "$image-consul"; do
            docker buildx imagetools create -t "$both" "$both-x86_64" "$both-aarch64"
          done
      # Under charts/, or it would take the image's name and tag.
      - name: Push the chart
        run: helm push "certwheel-${GITHUB_REF_NAME#v}.tgz" "oci://$REGISTRY/charts"

  release:
    needs: push
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          pattern: asset-*
          merge-multiple: true
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          version=${GITHUB_REF_NAME#v}
          sha256sum certwheel[-_]* >SHA256SUMS
          cat >notes.md <<END
          - Image: \`$REGISTRY/certwheel:$version\`
          - Image for Consul's chart: \`$REGISTRY/certwheel:$version-consul\`
          - Chart: \`oci://$REGISTRY/charts/certwheel\`, version \`$version\`
          END
          flags=(--verify-tag --title "certwheel $version" --notes-file notes.md --generate-notes)
          [[ $version != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" certwheel[-_]* SHA256SUMS
