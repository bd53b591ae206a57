# A week of a fleet in a minute: no request fails but those of the host that is revoked.
"${CARGO_TARGET_DIR:-target}/release/weftls" bench week
