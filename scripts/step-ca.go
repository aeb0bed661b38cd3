// A real step-ca for the tests, from Debian's build of its library.
//
//	step-ca serve CA.JSON
//	step-ca provisioner PASSWORD AUDIENCE NAME   prints a new JWK provisioner and a one-time token of it
package main

import (
	"encoding/json"
	"log"
	"os"
	"time"

	"github.com/smallstep/certificates/authority/config"
	"github.com/smallstep/certificates/ca"
	_ "github.com/smallstep/certificates/cas/softcas"
	"go.step.sm/crypto/jose"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	if os.Args[1] == "serve" {
		log.Fatal(must(ca.New(must(config.LoadConfiguration(os.Args[2])))).Run())
	}
	password := []byte(os.Args[2])
	public, sealed, err := jose.GenerateDefaultKeyPair(password)
	must(0, err)
	var private jose.JSONWebKey
	must(0, json.Unmarshal(must(sealed.Decrypt(password)), &private))
	options := new(jose.SignerOptions).WithType("JWT").WithHeader("kid", public.KeyID)
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: private.Key}, options))
	claims := map[string]any{"iss": "admin", "aud": os.Args[3], "sub": os.Args[4], "jti": "1", "exp": time.Now().Unix() + 3600}
	must(0, json.NewEncoder(os.Stdout).Encode(map[string]any{
		"provisioner": map[string]any{"type": "JWK", "name": "admin", "key": public, "encryptedKey": must(sealed.CompactSerialize())},
		"token":       must(jose.Signed(signer).Claims(claims).CompactSerialize()),
	}))
}
