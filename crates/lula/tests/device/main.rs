//! The C verifier in `device/` gives the main verifier's answer, on the host and on a Cortex-M.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use weftls_lula::{Error, Options, Set, SigningKey, VerifyingKey};

#[test]
fn agrees_with_the_main_verifier() {
    let folder = tempfile::tempdir().unwrap();
    let expected = write_cases(folder.path(), 7);
    let run = |line: &str| command(folder.path(), line);
    output(run(&format!("cc -O2 {STRICT} -o check")).args(sources()));
    let cases = File::open(folder.path().join("cases")).unwrap();
    assert_eq!(output(run("./check").stdin(cases)), expected);
}

#[test]
#[ignore = "needs arm-none-eabi-gcc and qemu-system-arm"]
fn agrees_on_a_cortex_m_within_4_kib_of_code_and_2_kib_of_stack() {
    let folder = tempfile::tempdir().unwrap();
    let expected = write_cases(folder.path(), 151);
    let run = |line: &str| command(folder.path(), line);
    for core in ["cortex-m0", "cortex-m3"] {
        let cc = format!("arm-none-eabi-gcc -mcpu={core} -mthumb -Os -ffreestanding {STRICT}");
        output(run(&format!("{cc} -DCASES_ADDRESS=0x21000000 -fstack-usage -c")).args(sources()));
        // Neither a C library nor the compiler's own is linked.
        output(&mut run(&format!(
            "{cc} -nostdlib -e reset -Wl,--section-start=.vectors=0,-Ttext=0x100,-Tbss=0x20000000 \
             -o check check.o lula_verify.o"
        )));
        let answers = output(&mut run(
            "timeout 120 qemu-system-arm -M mps2-an385 -display none -nic none -kernel check \
             -device loader,file=cases,addr=0x21000000,force-raw=on \
             -chardev stdio,id=out -semihosting-config enable=on,chardev=out",
        ));
        assert_eq!(answers, expected, "{core}");

        let column = |line: &str, at| line.split('\t').nth(at).unwrap().trim().parse::<u32>();
        let sizes = output(&mut run("arm-none-eabi-size lula_verify.o"));
        let [code, data, bss] =
            [0, 1, 2].map(|at| column(sizes.lines().nth(1).unwrap(), at).unwrap());
        // Nothing recurses, so all the frames together are an upper bound.
        let frames = fs::read_to_string(folder.path().join("lula_verify.su")).unwrap();
        let stack: u32 = frames.lines().map(|line| column(line, 1).unwrap()).sum();
        println!("{core}: {code} bytes of code and constants, at most {stack} of stack");
        assert!(code <= 4096 && stack <= 2048 && data + bss == 0);
    }
}

const STRICT: &str = "-std=c99 -Wall -Wextra -Wconversion -Wvla -pedantic -Werror";

fn sources() -> [String; 3] {
    let root = env!("CARGO_MANIFEST_DIR");
    [
        format!("-I{root}/device"),
        format!("{root}/device/lula_verify.c"),
        format!("{root}/tests/device/check.c"),
    ]
}

fn command(folder: &Path, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(folder);
    command
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().expect("the program is missing");
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {stderr}");
    String::from_utf8(output.stdout).unwrap()
}

#[derive(Clone)]
struct Case {
    set: Option<Set>,
    key: [u8; 32],
    prehashed: bool,
    message: Vec<u8>,
    context: Vec<u8>,
    signature: Vec<u8>,
    /// Which call of SHA-256 reports a failure, from 1. None does at 0.
    failing_hash: u32,
}

impl Case {
    fn signed(key: &SigningKey, prehashed: bool, message: &[u8], context: &[u8]) -> Self {
        let signature = match prehashed {
            true => key.sign_prehashed(message.try_into().unwrap(), context),
            false => key.sign_with_context(message, context),
        };
        Self {
            set: Some(key.verifying_key().set()),
            key: key.verifying_key().to_bytes(),
            prehashed,
            message: message.to_vec(),
            context: context.to_vec(),
            signature: signature.unwrap().as_ref().to_vec(),
            failing_hash: 0,
        }
    }

    /// This case, then the same with each input changed. One signature byte in `stride` is changed.
    fn and_changes(self, stride: usize) -> Vec<Self> {
        let mut cases = vec![self.clone()];
        let mut change = |edit: &dyn Fn(&mut Self)| {
            cases.push(self.clone());
            edit(cases.last_mut().unwrap());
        };
        let len = self.signature.len();
        for at in (0..len).step_by(stride).chain([len - 1]) {
            change(&|case| case.signature[at] ^= 1 << (at % 8));
        }
        for cut in [0, 1, 16, 20, 5688, len / 2, len - 16, len - 1, len + 1] {
            change(&|case| case.signature.resize(cut, 0));
        }
        for at in [0, 15, 16, 31] {
            change(&|case| case.key[at] ^= 0x80);
        }
        for set in [None, Some(Set::Q40), Some(Set::LulaI)] {
            change(&|case| case.set = set);
        }
        for call in [1, 2, 900] {
            change(&|case| case.failing_hash = call);
        }
        change(&|case| case.context.push(0));
        change(&|case| case.context.extend([0; 256]));
        change(&|case| case.message = vec![0xEE; 32]);
        change(&|case| {
            case.message.resize(32, 0);
            case.prehashed ^= true;
        });
        cases
    }

    /// The main verifier's answer, as an `enum lula_result`.
    fn expected(&self) -> char {
        let Some(set) = self.set else { return '3' };
        let key = VerifyingKey::from_bytes(set, &self.key).unwrap();
        let (message, context) = (&self.message[..], &self.context);
        let answer = match self.prehashed {
            true => key.verify_prehashed(message.try_into().unwrap(), context, &self.signature),
            false => key.verify_with_context(message, context, &self.signature),
        };
        match answer {
            Ok(()) if self.failing_hash > 0 => '4',
            Ok(()) => '0',
            Err(Error::InvalidSignature) => '1',
            Err(Error::Length { .. }) => '2',
            Err(Error::ContextTooLong(_) | Error::BareMessagesOnly(_)) => '3',
            Err(error) => panic!("{error}"),
        }
    }

    fn encode(&self) -> Vec<u8> {
        let set = self
            .set
            .map_or(0, |set| if set == Set::Q40 { 1 } else { 2 });
        let numbers = [set, self.prehashed.into(), self.failing_hash].map(u32::to_be_bytes);
        let mut bytes = [numbers.as_flattened(), &self.key].concat();
        for field in [&self.message, &self.context, &self.signature] {
            bytes.extend((field.len() as u32).to_be_bytes());
            bytes.extend(field);
        }
        bytes
    }
}

/// Writes the file `cases` for `check.c`, and returns what that should print.
fn write_cases(folder: &Path, stride: usize) -> String {
    let cache = folder.join("lula-i.cache");
    fs::write(&cache, include_bytes!("../../fixtures/lula-i.cache")).unwrap();
    let key = |pem, options| SigningKey::from_pem(pem, options).unwrap();
    let q40 = key(include_str!("../../fixtures/q40.key"), Options::new());
    let lula_i = key(
        include_str!("../../fixtures/lula-i.key"),
        Options::new().cache_file(cache),
    );
    let good = [
        Case::signed(&q40, false, b"", b""),
        Case::signed(&q40, true, &[7; 32], &[9; 255]),
        Case::signed(&lula_i, false, &[5; 1000], b""),
    ];
    assert!(good.iter().all(|case| case.expected() == '0'));

    let cases = Vec::from_iter(good.into_iter().flat_map(|case| case.and_changes(stride)));
    let numbers = sha256_constants().chain([cases.len() as u32]);
    let mut bytes = Vec::from_iter(numbers.flat_map(u32::to_be_bytes));
    cases.iter().for_each(|case| bytes.extend(case.encode()));
    fs::write(folder.join("cases"), bytes).unwrap();
    cases.iter().map(Case::expected).collect()
}

/// The fractions of the first 8 primes' square roots, then of the first 64 primes' cube roots.
fn sha256_constants() -> impl Iterator<Item = u32> {
    let primes = || (2..).filter(|n| (2..*n).all(|d| n % d != 0)).map(f64::from);
    let roots = (primes().take(8).map(f64::sqrt)).chain(primes().take(64).map(f64::cbrt));
    roots.map(|root| (root.fract() * 2f64.powi(32)) as u32)
}
