// The client of the signing benchmark, for certwheel and for its baseline alike. Python's TLS
// takes more CPU for each connection than either server, so it would measure itself.
//
// It reads a plan as JSON, and prints the second at which each job ended.
package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"os"
	"sync"
	"time"
)

type plan struct {
	Address    string
	ServerName string
	Roots      string
	// All are opened at once, and share the jobs out evenly.
	Connections int
	// Each job is a series of HTTP/1.1 requests, as they are sent.
	Jobs [][]string
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func exchange(connection *tls.Conn, reader *bufio.Reader, request string) {
	_, err := io.WriteString(connection, request)
	check(err)
	response, err := http.ReadResponse(reader, nil)
	check(err)
	body, err := io.ReadAll(response.Body)
	check(err)
	if response.StatusCode >= 300 {
		log.Fatalf("%s: %s", response.Status, body)
	}
}

func main() {
	var given plan
	check(json.NewDecoder(os.Stdin).Decode(&given))
	// It has no session cache, so each connection makes a full handshake and checks the chain.
	config := &tls.Config{ServerName: given.ServerName, RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM([]byte(given.Roots))
	// A sidecar agrees on X25519 with ML-KEM, which older Go lacks. Offered P-384, rustls would
	// ask for that in a second round trip, at a cost that no sidecar causes.
	config.CurvePreferences = []tls.CurveID{tls.X25519}

	seconds := make([]float64, len(given.Jobs))
	began := time.Now()
	var running sync.WaitGroup
	for first := 0; first < given.Connections; first++ {
		running.Add(1)
		go func(first int) {
			defer running.Done()
			connection, err := tls.Dial("tcp", given.Address, config)
			check(err)
			defer connection.Close()
			reader := bufio.NewReader(connection)
			for job := first; job < len(given.Jobs); job += given.Connections {
				for _, request := range given.Jobs[job] {
					exchange(connection, reader, request)
				}
				seconds[job] = time.Since(began).Seconds()
			}
		}(first)
	}
	running.Wait()
	check(json.NewEncoder(os.Stdout).Encode(seconds))
}
