# One image for the gateway, the operator and the sidecar. From the top of the repository:
#
#   docker build -f deploy/Dockerfile -t mcplane:0.2.0 .
#
# For a quicker, unoptimised build, add: --build-arg PROFILE=dev
# To use what deploy/binaries.sh has built elsewhere, add: --build-context binaries=DIR
ARG BASE=gcr.io/distroless/cc-debian13:nonroot

FROM docker.io/library/rust:1.95-bookworm AS compile
WORKDIR /src
COPY . .
ARG PROFILE=dist
RUN deploy/binaries.sh "$PROFILE" /out

FROM scratch AS binaries
COPY --from=compile /out/ /

FROM $BASE
COPY --from=binaries /mcplane /mcplane-operator /mcplane-sidecar /usr/local/bin/
COPY --from=binaries /LICENSE /THIRD-PARTY-LICENSES /usr/share/doc/mcplane/
ENV PATH=/usr/local/bin:/usr/bin:/bin
USER 65532:65532
EXPOSE 7400
ENTRYPOINT ["mcplane"]
