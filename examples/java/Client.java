import java.net.URI;

/** Gets a URL with the stores that the system properties name. */
public class Client {
    public static void main(String[] args) throws Exception {
        URI.create(args[0]).toURL().openStream().transferTo(System.out);
    }
}
