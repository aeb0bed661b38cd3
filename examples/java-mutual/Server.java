import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.Socket;
import javax.net.ssl.SSLServerSocket;
import javax.net.ssl.SSLServerSocketFactory;

/** Answers HTTP in mutual TLS, with the stores that the system properties name. */
public class Server {
    public static void main(String[] args) throws IOException {
        var listener = (SSLServerSocket) SSLServerSocketFactory.getDefault()
                .createServerSocket(Integer.parseInt(args[0]), 0, InetAddress.getByName("127.0.0.1"));
        listener.setNeedClientAuth(true);
        while (true) {
            Socket client = listener.accept();
            new Thread(() -> answer(client)).start();
        }
    }

    private static void answer(Socket client) {
        try (client) {
            var request = new BufferedReader(new InputStreamReader(client.getInputStream()));
            if (request.lines().anyMatch(String::isEmpty)) {
                client.getOutputStream().write("HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\nhello\n".getBytes());
            }
        } catch (IOException | UncheckedIOException error) {
            System.err.println(error.getMessage());
        }
    }
}
