FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make && mkdir /data

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /src/bin/ /usr/local/bin/
COPY --from=build --chown=nonroot:nonroot /data /data
USER nonroot
WORKDIR /data
VOLUME /data
# A container's loopback cannot be published, so both ports listen on every interface. They
# stay closed to the outside until KEYWAY_PASSWORD (or KEYWAY_PASSWORD_FILE) and
# KEYWAY_ADMIN_TOKEN are set. /healthz and /readyz need neither. With a password alone, the
# proxy makes a token under /data, which `docker exec CONTAINER keyway ...` finds.
ENV KEYWAY_ADMIN=0.0.0.0:7380
EXPOSE 7379 7380
ENTRYPOINT ["/usr/local/bin/keyway"]
CMD ["--listen", "0.0.0.0:7379"]
