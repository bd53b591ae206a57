// `web serve` describes each request, and `web get ADDRESS` prints a response in each version.
// Both use mutual TLS with the default settings of net/http.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
)

func main() {
	if os.Args[1] == "serve" {
		serve()
	} else {
		get(os.Args[2], false)
		get(os.Args[2], true)
	}
}

func serve() {
	describe := func(response http.ResponseWriter, request *http.Request) {
		caller := request.TLS.PeerCertificates[0].Subject
		response.Header().Set("Seen", fmt.Sprint(request.Proto, " ", caller))
	}
	server := http.Server{Handler: http.HandlerFunc(describe), TLSConfig: config("server")}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Println("listening", listener.Addr())
	log.Fatal(server.ServeTLS(listener, "", ""))
}

func get(address string, http2 bool) {
	transport := http.Transport{TLSClientConfig: config("client"), ForceAttemptHTTP2: http2}
	client := http.Client{Transport: &transport}
	response := must(client.Get("https://" + address + "/"))
	must(io.ReadAll(response.Body))
	fmt.Println(response.Proto, response.Header.Get("Seen"))
}

func config(folder string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(folder + "/ca.crt")))
	identity := must(tls.LoadX509KeyPair(folder+"/tls.crt", folder+"/tls.key"))
	return &tls.Config{
		Certificates: []tls.Certificate{identity},
		RootCAs:      roots,
		ClientCAs:    roots,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
