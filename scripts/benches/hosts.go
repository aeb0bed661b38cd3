// The simulated hosts of the hub's benchmark. Each has its own key, address and connections, and
// calls as enroll/link.rs does, whose names it keeps. It stores nothing, and follows one rotation.
//
// It reads a plan as JSON, and answers each further JSON value with its counts so far.
package main

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"math/big"
	chance "math/rand"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	reportAfter = 250 * time.Millisecond
	toConnect   = 4 * time.Second
	timeout     = 20 * time.Second
	longestWait = 60 * time.Second
	// A real host reads its files first, for about this long.
	toReadFiles = 3 * time.Millisecond
	// As by a playbook. The hub admits one at a time.
	joinsAtOnce = 16
)

var plan struct {
	// A join string for each host.
	Invitations []string
	// The id of a host's record.
	Certificate string
	// By the CA's generation: a real host's record before and after it stores, with ${variables}.
	Stages []struct{ Before, After string }
}

var counts = struct {
	sync.Mutex
	of map[string]int
}{of: map[string]int{}}

type object = map[string]any

type offer struct {
	Root    string
	Lineage struct {
		Mark struct {
			Founded    string
			Generation int
			NewestRoot string
		}
	}
}

type answer struct {
	Offer      struct{ Signer offer }
	Digest     string
	Chain      []string
	Directions struct{ Serial uint64 }
}

type record struct {
	text string
	// The count that it adds to once the hub has it, if any.
	milestone string
}

type host struct {
	name, address string
	caller        object
	client        *http.Client
	serial        atomic.Uint64
	record        atomic.Pointer[record]
	changed, wake chan struct{}

	// Held through each call but a wait. It guards the next two.
	known    sync.Mutex
	answer   *answer
	reported *record

	// What it has stored. Only its passes use these.
	stage     int
	root      string
	variables map[string]string
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func count(what string) int {
	counts.Lock()
	defer counts.Unlock()
	counts.of[what]++
	return counts.of[what]
}

func signal(channel chan struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

func backOff(failures int, most time.Duration) {
	seconds := 0.5 * math.Pow(2, float64(failures-1)) * (0.8 + 0.2*chance.Float64())
	time.Sleep(time.Duration(math.Min(seconds, most.Seconds()) * float64(time.Second)))
}

func fingerprint(data []byte) string {
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

func newKey() *ecdsa.PrivateKey {
	return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
}

func parse(text string) *x509.Certificate {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		log.Fatalf("%q is no certificate", text)
	}
	return must(x509.ParseCertificate(block.Bytes))
}

func newClient(number int, pin []byte) *http.Client {
	key := newKey()
	draft := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "host"}, NotBefore: time.Now(), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	identity := must(x509.CreateCertificate(rand.Reader, draft, draft, key.Public(), key))
	config := &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{identity}, PrivateKey: key}},
		// A real host agrees on X25519 with ML-KEM, which older Go lacks.
		CurvePreferences: []tls.CurveID{tls.X25519},
		// The pin takes the place of a chain.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			count("handshakes")
			if shown := sha256.Sum256(state.PeerCertificates[0].RawSubjectPublicKeyInfo); !bytes.Equal(shown[:], pin) {
				return errors.New("the hub has another key")
			}
			return nil
		},
	}
	own := &net.TCPAddr{IP: net.IPv4(127, byte(1+number>>16), byte(number>>8), byte(number))}
	dialer := &tls.Dialer{NetDialer: &net.Dialer{LocalAddr: own, Timeout: toConnect}, Config: config}
	return &http.Client{Transport: &http.Transport{DialTLSContext: dialer.DialContext, MaxIdleConnsPerHost: 1, DisableCompression: true}}
}

func (h *host) post(parent context.Context, route string, question object, limit time.Duration, into any) (err error) {
	count(route + "s")
	defer func() {
		// A wait that was dropped has not failed.
		if err != nil && parent.Err() == nil && count("failed calls") <= 5 {
			log.Printf("%s: %s: %v", h.name, route, err)
		}
	}()
	limited, cancel := context.WithTimeout(parent, limit)
	defer cancel()
	body := bytes.NewReader(must(json.Marshal(question)))
	response, err := h.client.Do(must(http.NewRequestWithContext(limited, "POST", "https://"+h.address+"/v1/"+route, body)))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, text)
	}
	return json.Unmarshal(text, into)
}

func (h *host) call(parent context.Context, route string, question object, limit time.Duration) (*answer, error) {
	question["caller"] = h.caller
	if serial := h.serial.Load(); serial > 0 {
		question["serial"] = serial
	}
	var heard answer
	if err := h.post(parent, route, question, limit, &heard); err != nil {
		return nil, err
	}
	h.serial.Store(heard.Directions.Serial)
	return &heard, nil
}

// The caller holds `known`.
func (h *host) report() (err error) {
	question, last := object{}, h.record.Load()
	if last != nil {
		question["record"] = last.text
	}
	if h.answer, err = h.call(context.Background(), "report", question, timeout); err != nil {
		return err
	}
	if last != h.reported && last.milestone != "" {
		count(last.milestone)
	}
	h.reported = last
	return nil
}

// Returns after a change of the offer or of the record, or the longest wait.
func (h *host) follow() error {
	h.known.Lock()
	select {
	case <-h.changed:
	default:
	}
	before := h.answer
	if before == nil || h.reported != h.record.Load() {
		h.report()
	}
	known := h.answer
	h.known.Unlock()
	if known == nil || before == nil || known.Digest != before.Digest {
		signal(h.wake)
		if known == nil {
			return errors.New("the report has failed")
		}
		return nil
	}

	// To drop a wait closes its connection, so the next call costs a handshake.
	waiting, drop := context.WithCancel(context.Background())
	defer drop()
	go func() {
		select {
		case <-h.changed:
			drop()
		case <-waiting.Done():
		}
	}()
	heard, err := h.call(waiting, "wait", object{"known": known.Digest}, longestWait+timeout)
	if waiting.Err() != nil {
		return nil
	}
	if err != nil || heard.Digest != known.Digest {
		h.known.Lock()
		h.answer = nil
		h.known.Unlock()
	}
	return err
}

func (h *host) watch() {
	for failures := 0; ; {
		time.Sleep(reportAfter)
		if h.follow() == nil {
			failures = 0
		} else {
			failures++
			backOff(failures, 15*time.Second)
		}
	}
}

// Reports only if nothing is known, or to confirm.
func (h *host) describe(confirms bool) (offer, error) {
	h.known.Lock()
	defer h.known.Unlock()
	if confirms || h.answer == nil {
		if err := h.report(); err != nil {
			return offer{}, err
		}
	}
	return h.answer.Offer.Signer, nil
}

// Gives a leaf for a new key. One that does not fit what is offered ends the benchmark.
func (h *host) sign(offered offer) (*x509.Certificate, error) {
	key := newKey()
	draft := &x509.CertificateRequest{Subject: pkix.Name{CommonName: h.name}, DNSNames: []string{h.name}}
	request := &pem.Block{Type: "CERTIFICATE REQUEST", Bytes: must(x509.CreateCertificateRequest(rand.Reader, draft, key))}
	wish := object{"lifetime": "PT24H", "keyType": "ecdsa-p256", "isServer": true, "isClient": true}
	h.known.Lock()
	defer h.known.Unlock()
	heard, err := h.call(context.Background(), "sign", object{"request": string(pem.EncodeToMemory(request)), "waits": true, "wish": wish}, timeout)
	if err != nil {
		return nil, err
	}
	h.answer = heard
	leaf := parse(heard.Chain[0])
	// Of the offered roots, only the one that signs will do.
	roots := x509.NewCertPool()
	roots.AddCert(parse(offered.Root))
	must(leaf.Verify(x509.VerifyOptions{DNSName: h.name, Roots: roots}))
	if !key.PublicKey.Equal(leaf.PublicKey) {
		log.Fatalf("%s got a leaf for another key", h.name)
	}
	return leaf, nil
}

func (h *host) passed(template, milestone string) {
	h.record.Store(&record{os.Expand(template, func(name string) string { return h.variables[name] }), milestone})
	signal(h.changed)
}

// Takes up the stage that is offered: a new leaf if another root signs, a confirming report, a store.
func (h *host) pass() error {
	offered, err := h.describe(false)
	mark := offered.Lineage.Mark
	stage := mark.Generation
	if err != nil || stage == h.stage {
		return err
	}
	if stage != h.stage+1 || stage >= len(plan.Stages) {
		log.Fatalf("%s is at generation %d, but the CA has gone on to %d", h.name, h.stage, stage)
	}
	set := func(name, value string) { h.variables[fmt.Sprint(name, stage)] = value }
	if offered.Root != h.root {
		leaf, err := h.sign(offered)
		if err != nil {
			return err
		}
		set("leaf", fingerprint(leaf.Raw))
		set("end", leaf.NotAfter.Format(time.RFC3339))
	}
	h.variables["founded"] = mark.Founded
	set("root", mark.NewestRoot)
	set("now", time.Now().UTC().Format(time.RFC3339Nano))
	h.passed(plan.Stages[stage].Before, "")
	present, err := h.describe(true)
	if err != nil {
		return err
	}
	if present.Lineage != offered.Lineage {
		log.Fatalf("the CA left generation %d without %s", stage, h.name)
	}
	if offered.Root != h.root {
		count("leaves under " + fingerprint(parse(offered.Root).Raw))
	}
	h.stage, h.root = stage, offered.Root
	h.passed(plan.Stages[stage].After, fmt.Sprint("stage ", stage))
	return nil
}

func persist(attempt func() error) {
	for failures := 1; attempt() != nil; failures++ {
		backOff(failures, time.Minute)
	}
}

func live(number int, invitation string, joining chan struct{}) {
	token, address, _ := strings.Cut(strings.TrimPrefix(invitation, "certwheel:"), "@")
	pinAndSecret := must(base64.RawURLEncoding.DecodeString(token))
	name := fmt.Sprintf("h%05d", number)
	machine := object{"disk": fingerprint([]byte("disk " + name)), "boot": fingerprint([]byte("boot " + name))}
	h := &host{
		name:      name,
		address:   address,
		caller:    object{"host": name, "certificate": plan.Certificate, "machine": machine},
		client:    newClient(number, pinAndSecret[:32]),
		changed:   make(chan struct{}, 1),
		wake:      make(chan struct{}, 1),
		stage:     -1,
		variables: map[string]string{"name": name},
	}
	knock := object{"secret": base64.RawURLEncoding.EncodeToString(pinAndSecret[32:]), "name": name}
	persist(func() error { return h.post(context.Background(), "join", knock, timeout, &object{}) })
	// `join` and `run` are two processes.
	h.client.CloseIdleConnections()
	<-joining

	persist(h.pass)
	go h.watch()
	for range h.wake {
		time.Sleep(toReadFiles)
		persist(h.pass)
	}
}

func main() {
	input := json.NewDecoder(os.Stdin)
	must(0, input.Decode(&plan))
	go func() {
		joining := make(chan struct{}, joinsAtOnce)
		for index, invitation := range plan.Invitations {
			joining <- struct{}{}
			go live(index+1, invitation, joining)
		}
	}()
	for input.Decode(&object{}) == nil {
		counts.Lock()
		line := must(json.Marshal(counts.of))
		counts.Unlock()
		fmt.Printf("%s\n", line)
	}
}
