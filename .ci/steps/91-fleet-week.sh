# A week of a fleet: no request fails but those of the host that is revoked.
# The default day keeps two cores busy. With a longer one, the machine's speed does not decide the result.
"${CARGO_TARGET_DIR:-target}/release/weftls" bench week --day 20
