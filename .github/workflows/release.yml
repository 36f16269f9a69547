# A tag such as v1.2.3 builds and tries the archives, the wheels, the npm packages, the crates and the image, packs the
# chart, and drafts a release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  versions:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: The tag is the version of the crates and of the chart, and the changelog gives its date
        run: |
          grep -x "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -x "version: ${GITHUB_REF_NAME#v}" charts/mcplane/Chart.yaml
          grep -x "appVersion: ${GITHUB_REF_NAME#v}" charts/mcplane/Chart.yaml
          grep -x "## ${GITHUB_REF_NAME#v} ([0-9-]*)" CHANGELOG.md
          test -d "tests/fixtures/releases/${GITHUB_REF_NAME#v}"

  archive:
    needs: versions
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: actions/setup-node@v4
        with: {node-version: 24}
      - uses: astral-sh/setup-uv@v6
        with: {enable-cache: false}
      - if: runner.os == 'macOS'
        run: cargo build --profile dist --locked
        # The tag of the wheel promises this version.
        env: {MACOSX_DEPLOYMENT_TARGET: "11.0"}
      - if: runner.os == 'Linux'
        name: Build against an older C library than the runner's, and start the result on Ubuntu 22.04
        run: |
          cargo fetch --locked
          in_image=(docker run --rm --user "$(id -u):$(id -g)" --volume "$PWD:/src" --workdir /src)
          "${in_image[@]}" --volume "$HOME/.cargo/registry:/usr/local/cargo/registry" \
            "docker.io/library/rust:$RUSTUP_TOOLCHAIN-bookworm" cargo build --profile dist --locked
          "${in_image[@]}" docker.io/library/ubuntu:22.04 target/dist/mcplane --version
      - run: deploy/archive.sh target/dist/mcplane dist
      - run: tests/packages/run.sh archive dist/*.tar.gz
      - if: runner.os == 'Linux'
        name: Allow the user namespaces in which uvx and npx are tried
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - name: Pack the wheel and the npm packages, and try them
        run: tests/packages/run.sh runners target/dist/mcplane dist
      - if: matrix.runner != 'ubuntu-24.04'
        name: Leave the npm package that is the same on every platform to one runner
        run: rm "dist/mcplane-npm-${GITHUB_REF_NAME#v}.tgz"
      - if: matrix.runner == 'ubuntu-24.04' || matrix.runner == 'macos-15'
        run: tests/packages/run.sh git && tests/packages/run.sh crates
      - uses: actions/upload-artifact@v4
        with:
          name: archive-${{ matrix.runner }}
          path: dist/

  image:
    # It is pushed, so all else has to have worked.
    needs: archive
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - env:
          ARCH: ${{ matrix.arch }}
          TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH
          docker build --file deploy/Dockerfile --tag "$image" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker run --rm "$image" --version
          docker run --rm --entrypoint mcplane-operator "$image" --version
          docker run --rm --entrypoint mcplane-sidecar "$image" install /tmp
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$image"

  publish:
    needs: image
    permissions:
      contents: write
      packages: write
    runs-on: ubuntu-24.04
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: archive-*
          path: dist
          merge-multiple: true
      - uses: azure/setup-helm@v4
        with: {version: v4.2.0}
      - name: One image for both processors, and a chart that names it
        run: |
          repository=ghcr.io/${GITHUB_REPOSITORY,,}
          image=$repository:${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          deploy/chart.sh "$repository" dist
      - name: Draft the release
        working-directory: dist
        run: |
          sha256sum -- *.tar.gz *.tgz *.whl >SHA256SUMS
          awk -v version="${GITHUB_REF_NAME#v}" '/^## / { keep = $2 == version; next } keep' ../CHANGELOG.md >../notes.md
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file ../notes.md -- *
