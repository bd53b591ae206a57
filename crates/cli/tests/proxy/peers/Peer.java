import java.io.*;
import java.net.InetAddress;
import java.nio.file.*;
import java.security.*;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.Base64;
import javax.net.ssl.*;

/**
 * Mutual TLS with the ECDSA identity in a folder. Each side sends its peer's name.
 *
 * <p>{@code Peer FOLDER} serves. {@code Peer FOLDER PORT} connects and prints what comes back.
 */
public class Peer {
    public static void main(String[] args) throws Exception {
        SSLContext context = context(Path.of(args[0]));
        InetAddress loopback = InetAddress.getByName("127.0.0.1");
        if (args.length == 2) {
            int port = Integer.parseInt(args[1]);
            try (SSLSocket socket = (SSLSocket) context.getSocketFactory().createSocket(loopback, port)) {
                System.out.write(exchange(socket));
                System.out.flush();
            }
            return;
        }
        SSLServerSocket listener =
                (SSLServerSocket) context.getServerSocketFactory().createServerSocket(0, 8, loopback);
        listener.setNeedClientAuth(true);
        System.out.println("listening 127.0.0.1:" + listener.getLocalPort());
        while (true) {
            try (SSLSocket socket = (SSLSocket) listener.accept()) {
                exchange(socket);
            }
        }
    }

    static byte[] exchange(SSLSocket socket) throws IOException {
        socket.startHandshake();
        socket.getOutputStream().write((socket.getSession().getPeerPrincipal() + "\n").getBytes());
        socket.shutdownOutput();
        return socket.getInputStream().readAllBytes();
    }

    static SSLContext context(Path folder) throws Exception {
        String base64 = Files.readString(folder.resolve("tls.key")).replaceAll("-----.*-----", "");
        PrivateKey key = KeyFactory.getInstance("EC")
                .generatePrivate(new PKCS8EncodedKeySpec(Base64.getMimeDecoder().decode(base64)));
        char[] password = new char[0];
        KeyStore store = KeyStore.getInstance("JKS");
        store.load(null, null);
        store.setKeyEntry("own", key, password, new Certificate[] {certificate(folder.resolve("tls.crt"))});
        store.setCertificateEntry("root", certificate(folder.resolve("ca.crt")));

        KeyManagerFactory keys = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
        keys.init(store, password);
        TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(store);
        SSLContext context = SSLContext.getInstance("TLSv1.3");
        context.init(keys.getKeyManagers(), trust.getTrustManagers(), null);
        return context;
    }

    static Certificate certificate(Path file) throws Exception {
        try (InputStream input = Files.newInputStream(file)) {
            return CertificateFactory.getInstance("X.509").generateCertificate(input);
        }
    }
}
