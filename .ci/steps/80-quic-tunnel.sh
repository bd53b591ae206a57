# Uses the release binary that an earlier step has built.
source .ci/install.sh
debian python3
python3 .ci/quic_tunnel.py "${CARGO_TARGET_DIR:-target}/release/weftls"
