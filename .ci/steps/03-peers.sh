# Tests that need outside programs are marked #[ignore]. They start those programs themselves.
source .ci/install.sh
debian curl libfaketime openssl default-jdk-headless strace strongswan-pki libstrongswan-standard-plugins \
  haproxy libwolfssl35
peers
golang
kubernetes
released

# These need something else, or run only on request.
elsewhere=(cortex_m in_postgresql by_its_authors as_root in_a_guest on_request)
# The provider's have their own step. Excluding its package would build the rest again with other features.
elsewhere+=({configuration,libssl,operators,unmodified,with_weftls}::)
cargo test --workspace --tests -- --ignored "${elsewhere[@]/#/--skip=}"

shared vectors/lula-i.json
passes lula_i_signature_by_its_authors cargo test --workspace --lib -- --ignored

[ "$(id -u)" = 0 ] || lacking "root, to give files to other users"
for name in as_root_a_link_is_followed_only_to_what_its_owner_could_write \
  as_root_a_replaced_file_is_never_opened_to_another_group; do
  passes "$name" cargo test --workspace --test pki -- --ignored
done
passes as_root_a_command_leaves_its_locks_folders_and_keys_to_the_owner_of_the_ca \
  cargo test --workspace --test ca -- --ignored
passes as_root_a_machine_without_a_signal_prepares_keys_only_if_declared \
  cargo test --workspace --test proxy -- --ignored
