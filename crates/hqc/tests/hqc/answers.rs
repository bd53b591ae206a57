//! Known answers. `response_sha256` is the digest of the HQC team's response file.

use weftls_hqc::{Level, Params, Revision};

pub(crate) struct Answers {
    pub(crate) params: Params,
    pub(crate) response_sha256: &'static str,
    /// Over the public key's digest, the ciphertext's digest and the secret of cases 0 to 4.
    pub(crate) first_cases_sha256: &'static str,
    /// The secrets for each of `damaged`'s ciphertexts, for cases 0 and 1.
    pub(crate) rejections: [[&'static str; 8]; 2],
}

pub(crate) const ANSWERS: [Answers; 6] = [
    Answers {
        params: Params::new(Level::Hqc1, Revision::V5_1),
        response_sha256: "c3f6ce304a00685e3aa356ef7cd81dbb35d985a1ff7123610bed9582e3638c1e",
        first_cases_sha256: "1583b53d99a1af600df477e5d6e25bb4e8c97be5a9da12fd532ea10d51ec1ccf",
        rejections: [
            [
                "6bbe6aef59c40eeb8a07b54b84f9a644a8a5a19687dcfc99f907033257294619",
                "87f30511e229ad664e0cfc8e3b1d543980a5a6df998c247ec76c0c8601dd42ba",
                "05d63957af40a2c9be499d3674322a2b23bbf27e7be3e2d4eb5e19af4f1bbb2a",
                "4594ccf35b2579181325ca9eb22e84d9d90a46620e31529c3ec409a0184c956a",
                "efcf015a225a0a53217c44b5d386b3f78b629e00d695206ae1d4d65849dc5146",
                "758a87dd90b5b4ab4bde068ceccae6b27650e75bbef5b630e1d6438e04180f54",
                "99bf71a90b53e16944e550ceec445d7fac16597c489035cff32ba9e6016ebf8f",
                "a9e6e828417f625a9c0428328c55d0641fa79b1d28dce7a0bd2f105a86e7c127",
            ],
            [
                "c4b92ed6cae9d41de78aa9b6c7a5b926bebb878ea514536d39e80c5f0e9ba299",
                "ccc184f6b8243bda2071a3fff363efc62038efd99bcd99b965053a3d9a9b9c98",
                "f8a660c039d057730cf4f2f9417b9670e941366b5a499b6014301fcbed125f5e",
                "430e1c3d55800a3b9718c12b567991098a2b55cf711b8f066f614969643da9ed",
                "fa07db242fae02ab9cab9a808660e8656714553ea57d40f8b64460c7b19c01df",
                "5d53fa3d957fc31cac6fb0043103387f04d17198e2428170c6a2f794946ca483",
                "1d5b39d1a75fb3c6f918f96de44e4ba3ef317929c3118b0da28d4a9e0bdf7d68",
                "173940baa888995eb2948d4656bb7351eae0651dd737037ef1653ba3054f871b",
            ],
        ],
    },
    Answers {
        params: Params::new(Level::Hqc3, Revision::V5_1),
        response_sha256: "7dcb2b670d1e108c0d7dc0c88b466c63c121de5ac4f96fd2e868c7040065a4ff",
        first_cases_sha256: "7c5a6cab3700ba09db3f73566905816a55b8a8349f235de62b0b4dffc264b95b",
        rejections: [
            [
                "d22b0a99020f236f45f6e3aef702f25d5ff53d592d5787864becfe32df7418cf",
                "8f7b73ceb0d0b1bbc0086ab9e232e5d3e1b2f52a5aacd668c4bff6811c93770a",
                "40336b31d92fcf3a09b3c65198e24ce3b5e80c591f42210a384c3a7e7f053ee9",
                "261dc78d54de3716e2ae60d4b5f1ed2d3770d2f62751aa596e44a42d3c790e62",
                "e3538dfee6b081ed6d86969f1f2af2080325e02ce73b48a184a526082d895438",
                "c04e08f066a38921a7d2339a4e0a68fa55e80fbdb9cd3f2ad8891e11f70b60f9",
                "1462a7f048c52f396d23b55da39bbf06903063d26e1b30323b065aa9babd57c7",
                "52ab11809da0ca5da0e51b393f5df66f8b7d3c6d14afc3383086145afee0c7bb",
            ],
            [
                "edbd5b7d85aaf92cb0af94f9cc4780e5a424d55379dc2c9307fbfc67ea6d2671",
                "23fa570cc27aa87f9ac5bab2a7513d9902da3138f02daf74dca7f4367cdc0bbb",
                "2b0badac21f05efd8448e84000e3970c8aad95816d2502c3f4be6541a5943447",
                "f6ec0bd99f34becf36dacd91081e22e1ebdeca5bad4eecdd84305fb46c0ef8de",
                "b9772583cf8a169bab378e9d63a40605809657a73cb30392c1a0cf21025fdc3d",
                "112f1758ce04029cdaf5923b70ef377422fb6ebb56be2271446cfcf2c8afd4e0",
                "172123e066a66e250d041d040824a7830cbcb2f24402f1ef0f06b3cd5f25a76d",
                "e639ab9e59fcccc327e5786bc536c0f228f0ab20023bc60cb28b0223bb3fe67b",
            ],
        ],
    },
    Answers {
        params: Params::new(Level::Hqc5, Revision::V5_1),
        response_sha256: "e5066df4ec3dbe012d60a4a66ce5e0c2f1996d11af8a8eb66333f15b51095edb",
        first_cases_sha256: "13c10d440b2ab277e12b46ab14b3c57376bff64807a4971805706ebb4846461f",
        rejections: [
            [
                "21024c8c992e2959b86d87c94f978789e95a9eb5ed08d77aedb9f6ddeb24f52d",
                "fdfe0ad29ea54081b1e423df6afa743faaa30414478cc355f39963b3314ca43f",
                "4618943117d773470cacdd562364651781e73788d6192f9dd1c014a45c6f51c6",
                "b4d1204a2ac48d94ca26d5272c4e8b598cab0998eb7f5c6f6ae442f3a5b9c83d",
                "884cfe04caeaf9fea07ee13dffed7dc00b58083e68cf30709ab5cb2c10b75a62",
                "6b69c2a6690dc803c31ad0756f1148aa2d0b6a160f92e8b62e1c5ecb140d3810",
                "bbbbbc8cd5e4ffbf5a5c4786b3f5b702ce5c6c97bd360dc8a16f88e23939c96e",
                "fee630cb30349232f0dbc6445d33f5f4765ee8c2ec83e76fac8984a4e8b7ef18",
            ],
            [
                "ba5055706516bd1237d76fc52ce6276a3c2c1d30b24db993bfcc608fc600be1b",
                "e5ec90443cd2c557c634e60fdfd0c5a96d76fc3a3e2945450ae2e9dc7c15fa59",
                "0d4201d3ccb7db7dcdbb89a18231a2acdbb208e12bdf95c80916522c564f51a3",
                "e48bbf0b133059897868c03e39e59518a7ec8fdb1904d6fbb5e6ea7c2e61b390",
                "1a625667fb790e88b59e6c40cbb28c35832f8e9593e51f8f8ad03b0803b45abd",
                "fd080917e69dcfdbf9d44e7b96e9c702091273ef610af01741843b65e77b703f",
                "ab368ac027a9d0dae4302d82cbeba1f8d0b4a7ac248fd8cdb6e93ed054eedf03",
                "424a271c8dc56665ccf524b08d798455473e5764e46359bdabecbc2820565505",
            ],
        ],
    },
    Answers {
        params: Params::new(Level::Hqc1, Revision::V2026_02),
        response_sha256: "f4135530c7c6bab0d2a49eca78118310c06721518d8df3774cc5201e66ae9cd2",
        first_cases_sha256: "1e36c0826e08fb1a9596bde6961db312a057cbde61f6b3a3c13e7c9990bf016e",
        rejections: [
            [
                "f3016baa9db8551ea91c00b15e96ae8957c3fa9bb7c74e6ab68fabe9748a72fe",
                "1f4fab126c9ed1bc1d3eb87bc24f1b7d67430e58eca5cb101926dbeff620ea6a",
                "8c76cf64d56a09a4d0e24a1c90d149a82a5f2929b391fbd71e3ff61a4d8f2bcd",
                "970169de7aa6761f41c573427aaf9cc43ded89d7a7a7b6bc89b1711feb0a30d2",
                "63192646c4934e42b68ec7cba23ad479b20c9952fe1645338b8772606dac501f",
                "1888eaa28f55b327c29c76d212c7c71c29cb5ac4369670183eaa818d950ea7f8",
                "8827b6841ca5ce0a0f3a622117d6062a765a771d0adf45d2bdedf83900ff5640",
                "dead8266131edb48fc784953cb0feec01eeeb4dce7ecf44761270c989ba7a113",
            ],
            [
                "ddc144b837fe813d1fc896958fca74a873f3de45b4675747f3b4841410bf363d",
                "a4a91b15a5e3af167f1b1c232fa39b6d391e552946d9e2f066a5dc7e0459e8db",
                "760fad98320e9fa63ef57a8c45f2319c69556e06fd1565baea7b75a23a37de9e",
                "22737fefe29236d847cbd526149dfccc0b9e7b6341875099cc3376f0a2bc65b5",
                "d960d10a05dd45b950396ca6f85ec8de0cbb57241d6de631ce72b0adf8e44a28",
                "59e2ba398c6c876180bfe5efbbf6e89d33bf75af0595774e0c8408de53e9361f",
                "f8920729eb16e1a9997bdecc5445907b1fd1d4ecc0e2b747d36cd411f0aad089",
                "9124e01d08e99b87a772ccf40a22ebfe133876d97cb600b6e3ccd98bbb7a3678",
            ],
        ],
    },
    Answers {
        params: Params::new(Level::Hqc3, Revision::V2026_02),
        response_sha256: "edbb4725ddc4e882fea460c9d04ca6499266be3d6cacd2909c05c744fc45901b",
        first_cases_sha256: "c686533b934bc6de91d811e82fff06941fee6fc486234b218fa6664a9e26bb17",
        rejections: [
            [
                "67b2e6ada4006e7f10fd0f31e83061c15d3c1099f645138e67179056f86994fb",
                "d46b49d87332de750333aba2d81166322cee5fd5cda3c0aa9587d8c82f9fc587",
                "c2f37a7c501985dfe3fb139332fe99e58b5d4773e38489902ad112f209965259",
                "ab965b7ff44be2fd1b873ea7e547fa67cd828fb8eb6dd435c33bc8c100737d64",
                "90a1450e9fe4cdd18c37d5bfe17d6ef9eb657c42e93dedd0ae6fe00f4cec4ca7",
                "1b6aed2c33b4a9a542e6e9b23659493e811dce21c4657344b718ec19f851eb46",
                "418e278fd672316db8fa1e897ba5051b3c87bff8a35447847a5a72f189dfba0e",
                "8b1364cee8958484ce4048f0ec6222535c24e94481e0a77853a7fc2b5e8ec817",
            ],
            [
                "4c44be833a3ca47db0b234ac4deb4b81543eaaa6437a02210f1ec24ae97a8955",
                "959f6c85e442c156843c0a5b3ad04ff7828e92affc725d53551cc628477c91f4",
                "4a3e46fa6e5d9f628246fa218b0998125f026ac4698048c443aa07877e15b0d9",
                "ce0a43ede282df381e7e1b69393cc711b8d0db4ddc1b3449b5f39b4e0b2beb57",
                "dd1b797db880965e02c41e37614217dfa10ef2f692053dea6e2056c2c3a6e877",
                "7e6a5a8f07e99f0c9078288948903a11dc7f7640ec526e6f654214d0fda4b638",
                "d526a09d67d0eaf75acacd479aca6949af207adfe3f1dc5c6355622ba9ea1945",
                "0afc4fd13f9e6e6f946bb368f750c746e6720b31013c4f6755167621704eab6e",
            ],
        ],
    },
    Answers {
        params: Params::new(Level::Hqc5, Revision::V2026_02),
        response_sha256: "68d45adf1528f09554c452a5cde29929f73369b1d5374835252118c55541af5a",
        first_cases_sha256: "51751debeafd8669baf65fd473894a492c302639ea6f5d0613488bb1a2579c87",
        rejections: [
            [
                "8a6dfb83966d817f45d2f77d9af149fe502210e58fc0ae799ee6870f72483d60",
                "415400c156f4b37524e11e40c3359a7080c772dff11b6084dc7716cba1f37842",
                "e6676ba24dd051e7bd61ee6cbf8f401f2b9b4951f60bc501780512fb01d992f4",
                "f0dd94eab5a4ae25a518cf405bf54669a3e13f9aa76f7884bd76e14fc0b77f1f",
                "23f3ec436210287aa93ca8ba33daf27882db265afb07f5d26e21b7ff3f26da92",
                "e8207801fd2d4dac55ef7c6f606cd6785a4ab9785d63873d9ee5d2dac5f868ce",
                "44304df1aa011c77ba54f74bfd6d1910a486206fdb18c774b336280b523221b0",
                "fb9cc5c5349d48040f014a9a577efdeccaf104c49c29c3aa363e5ba7b7695005",
            ],
            [
                "98e39b8fad7d6f231e942b99fc39509c41a008743211f3d8816a3f80f89012a6",
                "b6798d2527104b3e1926b3e4963ca2bba6d6d13e601c263f5e27d9f38d496146",
                "1ec55dd5f5b24098823e8dc1539ab310962f690d2e8a7be94687cb44ca4990ac",
                "3a6bd8fbc27b5f88b86d6ecdd084968070800f4d80ab18d35e9e1f10f6b2474d",
                "70d0a1555d6c27ab6d593415f549ef053c3e2fb84303b856d00ebbdb4795aa70",
                "9a444d2882fd2f61c42a5bdeefd40bae19ba979cda29386204f2da0141a34b98",
                "7989caa6b64b0b6872373aeaf2bd7c33f8ffee77f52ec8ed5695c8d1baa43680",
                "3b90fb4b4d1d6def60144c6889118d7a051e3ab7cada5aaaa1424fceb900ffd5",
            ],
        ],
    },
];
