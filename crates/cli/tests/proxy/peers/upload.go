// Sends some bytes, closes its side of TLS and of TCP, and prints the length of the answer.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"strconv"
)

func main() {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile("client/ca.crt")))
	identity := must(tls.LoadX509KeyPair("client/tls.crt", "client/tls.key"))
	config := tls.Config{RootCAs: roots, Certificates: []tls.Certificate{identity}}
	stream := must(tls.Dial("tcp", os.Args[1], &config))

	must(stream.Write(make([]byte, must(strconv.Atoi(os.Args[2])))))
	check(stream.CloseWrite())
	check(stream.NetConn().(*net.TCPConn).CloseWrite())
	fmt.Println(must(io.Copy(io.Discard, stream)))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
